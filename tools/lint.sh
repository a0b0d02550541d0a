#!/usr/bin/env bash
# Run by `./dev lint [--fix]`, after a build in which compiler warnings are errors.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# A release's copy of stage.h must stay as it was.
files() { find include src tests examples -name "$1" -not -path 'tests/compat/*/stage.h' | sort; }
mapfile -t sources < <(files '*.cpp')
mapfile -t kernels < <(files '*.cu')
mapfile -t headers < <(files '*.hpp'; files '*.cuh'; files '*.h'; files '*.c')
mapfile -t c_programs < <(files '*.c' | grep -v '^tests/compat/')
has_rust() { [[ -f rust/Cargo.toml ]] && command -v cargo >/dev/null; }

if [[ ${1:-} == --fix ]]; then
  clang-format -i "${sources[@]}" "${kernels[@]}" "${headers[@]}"
  ruff format --quiet
  ruff check --quiet --fix
  if has_rust; then cargo fmt --manifest-path rust/Cargo.toml; fi
fi
clang-format --dry-run --Werror "${sources[@]}" "${kernels[@]}" "${headers[@]}"
ruff format --quiet --check
ruff check --quiet
mypy
python tools/check_layers.py
shellcheck --external-sources dev .ci/run tools/*.sh tests/system/*.sh packaging/conda/*.sh
if has_rust; then
  cargo fmt --manifest-path rust/Cargo.toml --check
  CARGO_TARGET_DIR=$PWD/build/rust HEADRACE_LIB_DIR=$PWD/build/lib \
    cargo clippy --quiet --manifest-path rust/Cargo.toml --all-targets -- -D warnings
fi

# clang has to read the environment's standard library, not the system's.
target=$(g++ -dumpmachine)
toolchain=(--target="$target" --sysroot="$(g++ -print-sysroot)" --gcc-toolchain="$PWD/.env"
  -Wno-unknown-warning-option)
# A folder at a time, as the build does, and then the files that are in no such unit.
mapfile -t units < <(grep -o "\"file\": .*/unity_[^\"]*" build/compile_commands.json | cut -d '"' -f 4 | sort -r)
for source in "${sources[@]}"; do
  if [[ $source == tests/fuzz/* ]]; then continue; fi
  if [[ $source == src/source/daqiri/module.cpp ]] && ! grep -qF "$source" build/compile_commands.json; then continue; fi
  if ! grep -qF "$PWD/$source" "${units[@]}"; then units+=("$source"); fi
done
printf '%s\n' "${units[@]}" |
  xargs -P "$(nproc)" -n 1 clang-tidy --quiet --config-file .clang-tidy -p build "${toolchain[@]/#/--extra-arg=}"
clang-tidy --quiet tests/fuzz/*.cpp -- "${toolchain[@]}" -std=c++20 -Iinclude -Isrc -isystem .env/include
# In C, feature macros have reserved names, and any pointer converts to void* without a cast.
clang-tidy --quiet --checks=-bugprone-reserved-identifier,-bugprone-multi-level-implicit-pointer-conversion \
  "${c_programs[@]}" -- "${toolchain[@]}" -std=c99 -Wall -Wextra -Iinclude -isystem .env/include
# nvcc's command lines mean nothing to clang, so kernels get their own.
cuda=$(echo "$PWD"/.env/targets/*-linux)
# clang's CUDA prelude includes one header of cuRAND, which the kernels do not use.
mkdir -p build/lint && touch build/lint/curand_mtgp32_kernel.h
clang-tidy --quiet "${kernels[@]}" -- "${toolchain[@]}" -std=c++20 -Iinclude -Isrc -Ibuild/lint \
  -x cuda --cuda-host-only --cuda-path="$cuda" -nocudalib -Wno-unknown-cuda-version
echo "lint: clean"
