name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests make network namespaces and boot Debian's kernel, so they run as root in Debian.
    # Docker's default of 64 MiB of shared memory is less than one relay's pool.
    container:
      image: debian:12
      options: --privileged --init --shm-size 8g
    steps:
      - name: Install what the actions need
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
          post-cleanup: none
      - name: Let ThreadSanitizer map its shadow memory
        run: echo 28 >/proc/sys/vm/mmap_rnd_bits
      - run: .ci/run
