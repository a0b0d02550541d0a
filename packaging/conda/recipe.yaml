# `./dev conda` builds this with rattler-build.
recipe:
  name: headrace
  version: 0.1.0

source:
  path: ../..

outputs:
  - staging:
      name: everything
    requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ compiler("cxx") }}
        - ${{ compiler("cuda") }}
        - ${{ stdlib("c") }}
        - cmake >=3.26
        - ninja
        - patchelf
      host:
        - cuda-version ${{ cuda_compiler_version }}.*
        - cuda-cudart-dev
        - cuda-cudart-static
        - cuda-nvtx-dev
        - libcufft-dev
        - ucx 1.22.*
        - yaml-cpp 0.8.*
        - cli11 2.*
        - fmt 12.*
        - nlohmann_json 3.12.*
        - libhwy 1.4.*
        - isa-l 2.*
        - lz4-c 1.*
        - zeromq 4.3.*
        - libcbor
        - openssl 3.*
        - libhwloc 2.*
        - hdf5 1.14.* nompi*
        - libtiff 4.*
        - python 3.12.*
        - nanobind 2.12.*
      ignore_run_exports:
        # Only the spectrum stage loads cuFFT, which is large, and only the module needs Python.
        from_package: [libcufft-dev, cuda-nvtx-dev, python]
    build:
      script:
        file: build.sh
        env:
          CUDAARCHS: ${{ env.get("CUDAARCHS", default="80-real;90;100-real;120f-real") }}

  - package:
      name: libheadrace
    inherit: everything
    build:
      files: [include/headrace/**, lib/libheadrace*, lib/cmake/headrace/**, lib/pkgconfig/headrace*]
    requirements:
      run_exports:
        - ${{ pin_subpackage("libheadrace", upper_bound="x") }}
    tests:
      - package_contents:
          include: [headrace/subscriber.hpp]
          lib: [headrace, headrace_client]
          files: [lib/cmake/headrace/headraceConfig.cmake, lib/pkgconfig/headrace-client.pc]

  - package:
      name: headrace-cli
    inherit: everything
    build:
      files: [bin/headrace]
    tests:
      - script:
          - headrace --version | grep -F "headrace $PKG_VERSION"

  - package:
      name: headrace
    inherit: everything
    build:
      files: [lib/python3.12/site-packages/headrace/**]
      python:
        version_independent: true
      dynamic_linking:
        # rattler-build would count from where the package holds the files, not where they are installed.
        binary_relocation: false
    requirements:
      host:
        - python 3.12.*
        - python-abi3 3.12.*
      run:
        - python >=3.12
        - numpy >=2
        - ${{ pin_subpackage("headrace-cli", exact=true) }}
    tests:
      - python:
          imports: [headrace, headrace._native_relay]
          pip_check: false

about:
  summary: Packets in, CUDA in the middle, frames out over UCX
  license: Apache-2.0
  license_file: LICENSE
