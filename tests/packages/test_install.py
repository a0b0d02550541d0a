import shlex

PROJECT = """cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(headrace 0.1 REQUIRED)
add_executable(consumer {0}/examples/consumer.cpp)
target_link_libraries(consumer PRIVATE headrace::headrace)
add_executable(producer {0}/examples/producer.cpp)
target_link_libraries(producer PRIVATE headrace::client)
"""


def test_an_installation_can_be_moved_and_built_against(run, root, tmp_path, apt):
    apt("pkgconf")
    tools = root / ".env/bin"
    run(tools / "cmake", "--install", root / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    run(prefix / "bin/headrace", "demo", "--frames=200")

    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(root))
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={tools}/g++"]
    run(tools / "cmake", "-B", "user", *options, cwd=tmp_path)
    run(tools / "cmake", "--build", "user", cwd=tmp_path)
    assert f"{prefix}/lib/libheadrace.so.0" in run("ldd", tmp_path / "user/consumer")
    assert f"{prefix}/lib/libheadrace_client.so.0" in run("ldd", tmp_path / "user/producer")

    for package in "headrace", "headrace-client":
        flags = run(
            "pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
        )
        source = root / "examples/producer.cpp"
        run(tools / "g++", "-std=c++20", source, *shlex.split(flags), "-o", package, cwd=tmp_path)
        assert (tmp_path / package).exists()
