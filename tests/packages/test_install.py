import shlex

PROJECT = """cmake_minimum_required(VERSION 3.25)
project(user CXX)
find_package(headrace 0.1 REQUIRED)
add_executable(consumer {}/examples/consumer.cpp)
target_link_libraries(consumer PRIVATE headrace::headrace)
"""


def test_an_installation_can_be_moved_and_built_against(run, root, tmp_path, apt):
    apt("pkgconf")
    tools = root / ".env/bin"
    run(tools / "cmake", "--install", root / "build", "--prefix", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    assert f"{prefix}/bin/../lib/libheadrace.so" in run("ldd", prefix / "bin/headrace")
    run(prefix / "bin/headrace", "demo", "--frames=200")

    (tmp_path / "CMakeLists.txt").write_text(PROJECT.format(root))
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={tools}/g++"]
    run(tools / "cmake", "-B", "user", *options, cwd=tmp_path)
    run(tools / "cmake", "--build", "user", cwd=tmp_path)
    assert str(prefix) in run("ldd", tmp_path / "user/consumer")

    flags = run(
        "pkg-config", "--cflags", "--libs", "headrace", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig"
    )
    run(
        tools / "g++",
        "-std=c++20",
        root / "examples/producer.cpp",
        *shlex.split(flags),
        cwd=tmp_path,
    )
    assert (tmp_path / "a.out").exists()
