#!/usr/bin/env bash
# Run by rattler-build in a copy of the source. It builds the files of all three packages.
set -euo pipefail

read -ra toolchain <<<"$CMAKE_ARGS"
cmake --preset release "${toolchain[@]}" -DHEADRACE_TESTS=OFF -DHEADRACE_DAQIRI=OFF \
  "-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS" "-DPython_EXECUTABLE=$PYTHON"
cmake --build build --parallel "$CPU_COUNT"
cmake --install build --strip

package=$("$PYTHON" -c 'import site; print(site.getsitepackages()[0])')/headrace
mkdir -p "$package"
cp --dereference build/python/headrace/*.* "$package"
"$STRIP" --strip-unneeded "$package"/_native*.so
patchelf --force-rpath --set-rpath "\$ORIGIN/../../.." "$package"/_native*.so
