# shellcheck shell=bash
# Sourced by ./dev, which sets `root`: installs the tools and libraries, and configures builds.

prefix="${root:?}/.env"
packaging=$root/build/packaging
original_path=${PATH//"$prefix/bin:"/}
python=python3
cmake_options=()

say() { echo "dev: $*" >&2; }

conda_client() {
  local client
  for client in micromamba mamba conda; do
    if command -v "$client"; then return; fi
  done
  for client in "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    if [[ -x $client ]]; then echo "$client"; return; fi
  done
}

# create_environment CLIENT FOLDER FILE
create_environment() {
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$1" env create --quiet --prefix "$2" --file "$3" >&2
}

use_conda() {
  local client=$1 wanted
  # An environment holds its own path, so a moved checkout needs a new one.
  wanted=$(cat "$root/environment.yml"; echo "$prefix")
  if [[ $wanted != "$(cat "$prefix/.installed" 2>/dev/null)" ]]; then
    say "installing compilers and libraries from conda-forge into .env/ (about 3 GB, once)"
    if [[ -e $prefix ]]; then rm -rf "$prefix" "$root/build"; fi
    local spec=$root/environment.yml
    if [[ $(uname -m) == aarch64 ]]; then
      spec=$(mktemp --suffix .yml)
      sed 's/linux-64/linux-aarch64/; /libxml2/d' "$root/environment.yml" >"$spec"
    fi
    create_environment "$client" "$prefix" "$spec"
    echo "$wanted" >"$prefix/.installed"
  fi
  export PATH="$prefix/bin:$PATH"
  python=$prefix/bin/python
  cmake_options=(
    "-DCMAKE_PREFIX_PATH=$prefix"
    "-DCMAKE_BUILD_RPATH=$prefix/lib"
    "-DCMAKE_INSTALL_RPATH=$prefix/lib"
    "-DCMAKE_CXX_COMPILER=$prefix/bin/g++"
    "-DCMAKE_CUDA_COMPILER=$prefix/bin/nvcc"
    "-DCMAKE_CUDA_HOST_COMPILER=$prefix/bin/g++"
    "-DPython_EXECUTABLE=$python"
    -DCMAKE_INSTALL_LIBDIR=lib
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
    -DHEADRACE_WERROR=ON
  )
}

install_packaging_tools() {
  local wanted client
  wanted=$(cat "$root/packaging/environment.yml"; echo "$packaging")
  if [[ $wanted == "$(cat "$packaging/.installed" 2>/dev/null)" ]]; then return; fi
  client=$(conda_client)
  if [[ -z $client ]]; then
    say "making a package needs micromamba, mamba or conda on the PATH"
    exit 1
  fi
  rm -rf "$packaging"
  create_environment "$client" "$packaging" "$root/packaging/environment.yml"
  echo "$wanted" >"$packaging/.installed"
}

use_system_packages() {
  local packages=(g++ cmake ninja-build libucx-dev libyaml-cpp-dev libcli11-dev libfmt-dev
    nlohmann-json3-dev libhwy-dev libisal-dev libssl-dev libhwloc-dev libhdf5-dev
    liblz4-dev libtiff-dev libzmq3-dev libcbor-dev
    libgtest-dev libgmock-dev python3-pytest python3-pytest-xdist python3-numpy
    python3-h5py python3-zmq python3-cbor2)
  export PATH=$original_path
  if ! command -v apt-get >/dev/null; then
    say "this needs micromamba, mamba or conda on the PATH, or Debian's or Ubuntu's apt-get"
    exit 1
  fi
  local installed sudo=()
  installed=$(dpkg-query --show --showformat '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
  if ((installed < ${#packages[@]})); then
    say "installing system packages: ${packages[*]}"
    if ((EUID != 0)); then sudo=(sudo); fi
    "${sudo[@]}" apt-get update -qq >&2
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >&2
  fi
  say "building on the system's packages, whose UCX may lack device and shared memory; micromamba brings both"
  # shellcheck disable=SC2034  # ./dev uses it.
  python=/usr/bin/python3
  cmake_options=()
  if ! command -v nvcc >/dev/null; then
    say "there is no nvcc on the PATH, so this build runs on the CPU only"
    cmake_options=(-DHEADRACE_CUDA=OFF)
  fi
}

use_environment() {
  local client
  client=$(conda_client)
  if [[ -n $client || -f $prefix/.installed ]]; then use_conda "$client"; else use_system_packages; fi
}

require_conda() {
  if [[ ! -f $prefix/.installed ]]; then
    say "$1 needs the pinned environment: install micromamba, mamba or conda"
    exit 1
  fi
}

# configure PRESET FOLDER [CMAKE OPTIONS]
configure() {
  local options=("${cmake_options[@]}" "${@:3}") capability
  # A checkout builds kernels for the GPU that it finds.
  capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | head -n 1 | tr -d . || true)
  if [[ $1 == release && $capability =~ ^[0-9]+$ ]]; then options+=("-DCMAKE_CUDA_ARCHITECTURES=$capability"); fi
  local wanted
  wanted=$(cat "$root/CMakePresets.json"; echo "$root ${options[*]} ${daqiri_ROOT:-}")
  if [[ $wanted != "$(cat "$2/.configured" 2>/dev/null)" ]]; then
    local output
    if ! output=$(cmake -S "$root" -B "$2" --preset "$1" --fresh "${options[@]}" 2>&1); then
      echo "$output" >&2
      exit 1
    fi
    echo "$wanted" >"$2/.configured"
  fi
}
