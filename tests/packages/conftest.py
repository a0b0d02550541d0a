import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def _run(*command, cwd=None, **variables):
    """As a user would who has not activated the checkout's environment. Returns all it said."""
    path = [part for part in os.environ["PATH"].split(":") if not part.startswith(str(ROOT))]
    env = {**os.environ, "PATH": ":".join(path), "PYTHONPATH": "", **variables}
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=2400,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-6000:]
    return done.stdout


@pytest.fixture(scope="session")
def run():
    return _run


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def apt(run):
    def install(*packages):
        if os.geteuid() != 0 or not Path("/usr/bin/apt-get").exists():
            pytest.skip("it needs root, and Debian's packages")
        run("apt-get", "update", "-qq")
        run(
            "apt-get",
            "install",
            "-qq",
            "--no-install-recommends",
            *packages,
            DEBIAN_FRONTEND="noninteractive",
        )

    return install


@pytest.fixture(scope="session")
def conda(run):
    def create(prefix, *words):
        if not shutil.which("micromamba"):
            pytest.skip("it needs micromamba")
        channel = ["--override-channels", "--channel=conda-forge"]
        run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, *channel, *words)

    return create
