"""The releases, and how to build one from the history with the checkout's environment."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import ROOT

# Each release's folder here and its commit, the oldest first.
RELEASES = {"v0_1": "9826160d13cb3ea94866ca7cabbd5e79e39a1ce6"}
TARGETS = ["headrace_cli", "_native", "example_consumer", "example_producer", "common_mode"]
PREFIX = ROOT / ".env"


def call(*words, **options):
    path = f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [str(word) for word in words],
        env={**os.environ, "PATH": path},
        capture_output=True,
        timeout=3600,
        check=False,
        **options,
    )
    assert done.returncode == 0, (done.stdout + done.stderr)[-6000:].decode(errors="replace")
    return done.stdout


def extract(commit, source):
    """The folder gets its name last, so that an interrupted run leaves no partial tree."""
    if source.exists():
        return
    partial = source.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    # This fails in a shallow clone, which `git fetch --unshallow` mends.
    call("tar", "-x", "-C", partial, input=call("git", "-C", ROOT, "archive", commit))
    partial.rename(source)


def configure(source):
    """As the release's ./dev did, except that a newer compiler's warnings are no errors."""
    options = {
        "CMAKE_PREFIX_PATH": PREFIX,
        "CMAKE_BUILD_RPATH": PREFIX / "lib",
        "CMAKE_CXX_COMPILER": PREFIX / "bin/g++",
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CUDA_COMPILER": PREFIX / "bin/nvcc",
        "CMAKE_CUDA_HOST_COMPILER": PREFIX / "bin/g++",
        "Python_EXECUTABLE": sys.executable,
    }
    if Path("/dev/nvidiactl").exists():
        options["CMAKE_CUDA_ARCHITECTURES"] = "native"
    if not (source / "build/build.ninja").exists():
        call("cmake", "--preset=release", *(f"-D{k}={v}" for k, v in options.items()), cwd=source)


def compile_pins(release, build):
    """Builds what CMakeLists.txt here does, but against the release's headers and library."""
    cache = (build / "CMakeCache.txt").read_text()
    source = Path(cache.split("CMAKE_HOME_DIRECTORY:INTERNAL=")[1].split("\n")[0])
    folder, lib = Path(__file__).with_name(release), build / "lib"
    frozen = (folder / "stage.h").read_bytes()
    assert frozen == (source / "include/headrace/stage.h").read_bytes(), "stage.h was changed"
    plugin = lib / f"libcompat_{release}_plugin.so"
    call("gcc", "-shared", "-fPIC", folder / "plugin.c", "-o", plugin)
    # Unlike RPATH, RUNPATH gives way to LD_LIBRARY_PATH, by which a test puts in today's library.
    linking = [f"-L{lib}", "-lheadrace", "-pthread", f"-Wl,--enable-new-dtags,-rpath,{lib}"]
    program = folder / "program.cpp", "-o", build / f"bin/compat_{release}"
    call("g++", "-std=c++20", f"-I{source / 'include'}", *program, *linking)


def build_of(release):
    """HEADRACE_RELEASED_BUILD may name a finished build of the newest release."""
    given = os.environ.get("HEADRACE_RELEASED_BUILD") if release == [*RELEASES][-1] else None
    source = ROOT / "build/released" / release
    build = Path(given).resolve() if given else source / "build"
    home = build if given else source.parent
    home.mkdir(parents=True, exist_ok=True)
    with (home / "compat.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not given:
            extract(RELEASES[release], source)
            configure(source)
            call("cmake", "--build", build, "--target", *TARGETS)
        compile_pins(release, build)
    return build
