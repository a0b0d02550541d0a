def test_the_modules_without_ucx_and_cuda_pass_on_arm64(run, root, tmp_path, apt):
    apt("g++-aarch64-linux-gnu", "qemu-user", "cmake", "ninja-build")
    # Unpacked aside, so that this machine gains no second architecture.
    (tmp_path / "lists/partial").mkdir(parents=True)
    arm64 = [
        "-oAPT::Architecture=arm64",
        "-oAPT::Architectures=arm64",
        f"-oDir::State::Lists={tmp_path}/lists",
    ]
    run("apt-get", *arm64, "update", "-qq")
    packages = "libfmt-dev libhwy-dev libhwy1 libisal-dev libisal2 libgtest-dev libgmock-dev"
    packages += " libyaml-cpp-dev libyaml-cpp0.7 nlohmann-json3-dev liblz4-dev liblz4-1 libssl-dev"
    run("apt-get", *arm64, "download", *packages.split(), cwd=tmp_path)
    for package in tmp_path.glob("*.deb"):
        run("dpkg", "-x", package, tmp_path)

    options = [
        "-DCMAKE_SYSTEM_NAME=Linux",
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        f"-DLIBRARIES={tmp_path}/usr",
    ]
    run("cmake", "-GNinja", "-S", root / "tests/packages/arm64", "-B", tmp_path / "build", *options)
    run("cmake", "--build", tmp_path / "build")
    said = run(
        "qemu-aarch64",
        "-L",
        "/usr/aarch64-linux-gnu",
        tmp_path / "build/modules",
        "--gtest_brief=1",
    )
    assert "[  PASSED  ]" in said
