# What `./dev` installs into .env/. CUDA's compiler is here even on machines without a GPU,
# so that one build runs on both.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - ccache
  - patchelf
  - cuda-version=13.0
  - cuda-nvcc=13.0
  - libcufft-dev
  - ucx=1.22
  - yaml-cpp=0.8
  - cli11=2
  - fmt=12
  - nlohmann_json=3.12
  - libhwy=1.4
  - isa-l=2
  - openssl=3
  - libhwloc=2
  - libxml2-16=*=hbdfff7e_*  # hwloc needs it. This build leaves 35 MB of ICU out of the bundle.
  - hdf5=1.14.*=nompi*
  - libcurl<8.22  # HDF5 needs it. Later ones bring ICU too.
  - gtest=1.17
  - gmock=1.17
  - clang-tools=22
  - clang=22
  - shellcheck=0.11
  - ruff=0.16
  - mypy
  - python=3.12
  - pytest=9
  - numpy=2
  - h5py
