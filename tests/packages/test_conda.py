import re
import shlex
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def channel(run, root):
    run(root / "dev", "conda")
    return f"--channel=file://{root}/build/conda"


@pytest.mark.parametrize("python", ["3.12", "3.13"])
def test_the_module_and_the_command_run_a_stream(run, conda, channel, tmp_path, python):
    prefix = tmp_path / "env"
    conda(prefix, channel, "headrace", f"python={python}")
    run(prefix / "bin/headrace", "demo", "--frames=200")
    said = run(prefix / "bin/python", Path(__file__).with_name("stream.py"), cwd=tmp_path)
    assert f"UCX: {prefix}/" in said
    # The module must find its libraries by itself, as a program that embeds Python gives no help.
    (module,) = prefix.glob(f"lib/python{python}/site-packages/headrace/_native_relay*.so")
    assert f"libucp.so.0 => {prefix}/" in run("ldd", module)


def test_programs_built_on_the_library_exchange_messages(run, root, conda, channel, tmp_path):
    prefix, tools = tmp_path / "env", root / ".env/bin"
    conda(prefix, channel, "libheadrace", "pkg-config")
    assert not (prefix / "bin/python").exists()
    installed = {header.name for header in (prefix / "include/headrace").iterdir()}
    assert installed == {header.name for header in (root / "include/headrace").iterdir()}

    flags = shlex.split(run(prefix / "bin/pkg-config", "--cflags", "--libs", "headrace-client"))
    flags += ["-std=c++20", f"-Wl,-rpath,{prefix}/lib"]
    run(tools / "g++", root / "examples/producer.cpp", *flags, "-o", tmp_path / "producer")
    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
        project(user CXX)
        find_package(headrace 0.1 REQUIRED)
        add_executable(consumer {root}/examples/consumer.cpp)
        target_link_libraries(consumer PRIVATE headrace::headrace)""")
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={tools}/g++"]
    run(tools / "cmake", "-B", "user", *options, cwd=tmp_path)
    run(tools / "cmake", "--build", "user", cwd=tmp_path)
    assert f"{prefix}/lib/libheadrace.so.0" in run("ldd", tmp_path / "user/consumer")

    command = ["timeout", "60", tmp_path / "producer", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as producer:
        address = next(
            m[1] for line in producer.stderr if (m := re.match(r"listening on (\S+)", line))
        )
        lines = re.findall(r"(?m)^\d+ .*", run(tmp_path / "user/consumer", address))
    assert producer.returncode == 0
    # The last column is the sum of a message's values, of which the n-th has n ones.
    assert [int(line.split()[-1]) for line in lines] == list(range(10))
