import sys

import pytest

USE = """
import headrace, numpy
with headrace.publish("127.0.0.1:0", wait_for=1) as out, headrace.subscribe(out.address) as stream:
    out.send(numpy.arange(5))
    assert next(stream).numpy().sum() == 10
print("UCX:", headrace._native.ucx_library())
"""


def install(run, folder, python, what):
    run(python, "-m", "venv", folder / "venv")
    programs = folder / "venv/bin"
    run(programs / "pip", "install", what, cwd=folder)
    assert "headrace 0." in run(programs / "headrace", "--version", cwd=folder)
    run(programs / "headrace", "demo", "--frames=200", cwd=folder)
    return programs / "python"


@pytest.fixture(scope="module")
def wheel(run, root):
    run(root / "dev", "wheel")
    (built,) = (root / "build/dist").glob("*.whl")
    return built


def test_the_wheel_prefers_condas_ucx_and_falls_back_to_the_libucx_wheel(
    run, root, wheel, tmp_path
):
    python = install(run, tmp_path, sys.executable, wheel)
    assert f"UCX: {root}/.env/lib" in run(python, "-c", USE, cwd=tmp_path)
    elsewhere = "import sys; sys.base_prefix = '/nowhere'\n"
    assert "site-packages/libucx/lib" in run(python, "-c", elsewhere + USE, cwd=tmp_path)

    # A machine with an RDMA device, as far as the module can see.
    sysfs = (
        'mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/mlx5_0 && exec $0 -c "$1"'
    )
    said = run(
        "unshare", "-rm", "sh", "-c", sysfs, python, elsewhere + "import headrace", cwd=tmp_path
    )
    assert "no verbs, so mlx5_0 stays unused" in said


def test_a_git_url_installs_for_the_systems_python(run, root, tmp_path, apt):
    apt("python3-venv", "python3-dev", "git")
    python = install(run, tmp_path, "/usr/bin/python3", f"git+file://{root}")
    assert "UCX: " in run(python, "-c", USE, cwd=tmp_path)
