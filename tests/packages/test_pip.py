import os
import shutil
import sys
from pathlib import Path

import pytest

STREAM = Path(__file__).with_name("stream.py")


def install(run, folder, python, what):
    run(python, "-m", "venv", folder / "venv")
    programs = folder / "venv/bin"
    run(programs / "pip", "install", what, cwd=folder)
    assert "headrace 0." in run(programs / "headrace", "--version", cwd=folder)
    run(programs / "headrace", "demo", "--frames=200", cwd=folder)
    return programs / "python"


@pytest.fixture(scope="module")
def wheels(run, root):
    """The wheels by their Python tags. auditwheel has given each the oldest platform it fits."""
    run(root / "dev", "wheel")
    built = {wheel.name.split("-")[2]: wheel for wheel in (root / "build/dist").glob("*.whl")}
    assert set(built) == {"cp311", "cp312"}
    assert all("manylinux_2_28" in wheel.name for wheel in built.values())
    return built


def test_the_wheel_prefers_condas_ucx_and_falls_back_to_the_libucx_wheel(
    run, root, wheels, tmp_path
):
    python = install(run, tmp_path, sys.executable, wheels["cp312"])
    assert f"UCX: {root}/.env/lib" in run(python, STREAM, cwd=tmp_path)
    elsewhere = "import sys; sys.base_prefix = '/nowhere'\n"
    said = run(python, "-c", elsewhere + STREAM.read_text(), cwd=tmp_path)
    assert "site-packages/libucx/lib" in said

    # A machine with an RDMA device, as far as the module can see.
    sysfs = (
        'mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/mlx5_0 && exec $0 -c "$1"'
    )
    said = run(
        "unshare", "-rm", "sh", "-c", sysfs, python, elsewhere + "import headrace", cwd=tmp_path
    )
    assert "no verbs, so mlx5_0 stays unused" in said


def test_a_wheel_installs_for_the_systems_python(run, wheels, tmp_path, apt):
    apt("python3-venv")
    is_311 = "Python 3.11." in run("/usr/bin/python3", "--version")
    python = install(run, tmp_path, "/usr/bin/python3", wheels["cp311" if is_311 else "cp312"])
    assert "UCX: " in run(python, STREAM, cwd=tmp_path)


def make_rhel_8(run, root, conda, folder, python):
    """Makes a root with Python in /opt, and the glibc and the GCC 8 libraries that RHEL 8 has."""
    conda(folder / "opt", f"python={python}", "pip")
    conda(folder / "old", "--no-deps", "libstdcxx-ng=8.5", "libgcc-ng=8.5", "libzlib=1.2.11")
    sysroot = run(root / ".env/bin/g++", "-print-sysroot").strip()
    shutil.copytree(Path(sysroot, "lib64"), folder / "lib64", symlinks=True)
    (folder / "lib").symlink_to("lib64")
    for name in "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1":
        shutil.copy(folder / "old/lib" / name, folder / "lib64")
    for newer in [*folder.glob("opt/lib/libstdc++.so*"), *folder.glob("opt/lib/libgcc_s.so*")]:
        newer.unlink()
    for name in "dev", "proc", "sys", "tmp":
        (folder / name).mkdir()


@pytest.mark.parametrize(("python", "tag"), [("3.11", "cp311"), ("3.13", "cp312")])
def test_the_wheels_run_on_the_libraries_of_rhel_8(run, root, conda, wheels, tmp_path, python, tag):
    make_rhel_8(run, root, conda, tmp_path, python)
    pip = [tmp_path / "opt/bin/python", "-m", "pip"]
    platform = ["--only-binary=:all:", f"--platform=manylinux_2_28_{os.uname().machine}"]
    run(*pip, "download", *platform, "--dest", tmp_path / "wheels", wheels[tag])

    def inside(*arguments):
        enter = 'for d in dev proc sys; do mount --rbind /$d $d; done; exec unshare --root=. "$@"'
        command = ["unshare", "-rm", "sh", "-ec", enter, "sh", "/opt/bin/python", *arguments]
        return run(*command, cwd=tmp_path, TMPDIR="/tmp")

    assert inside("-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == "glibc 2.28\n"
    inside("-m", "pip", "install", "--no-index", "--find-links=/wheels", "headrace")
    inside("-m", "headrace", "demo", "--frames=200")
    # PyTorch makes the system's libstdc++ global, whether it is imported first or second.
    like_torch = "import ctypes; ctypes.CDLL('/lib64/libstdc++.so.6', ctypes.RTLD_GLOBAL)\n"
    for first in "", "import headrace\n":
        assert "site-packages/libucx/lib" in inside("-c", first + like_torch + STREAM.read_text())


def test_a_git_url_installs_for_the_systems_python(run, root, tmp_path, apt):
    apt("python3-venv", "python3-dev", "git")
    python = install(run, tmp_path, "/usr/bin/python3", f"git+file://{root}")
    assert "UCX: " in run(python, STREAM, cwd=tmp_path)
