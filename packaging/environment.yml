# What the packages need besides ../environment.yml. It is installed into build/packaging.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11  # One wheel serves all later versions, but this one needs its own.
  - pip
  - yaml-cpp-static=0.8
  - zeromq=4.3.4  # Later builds need a newer libstdc++ than the wheels may ask for.
  - rattler-build>=0.63
