"""The Dockerfile, by buildah, on images that are made here."""

import os
import shutil
from pathlib import Path

import pytest

CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


def test_the_image_runs_the_demo_and_has_ucx_for_cuda_and_rdma(run, root, tmp_path, apt):
    apt("buildah", "debootstrap")
    if not (micromamba := shutil.which("micromamba")):
        pytest.skip("it needs micromamba")

    def buildah(*words):
        storage = [
            "--root",
            tmp_path / "images",
            "--runroot",
            tmp_path / "run",
            "--storage-driver=vfs",
        ]
        return run("buildah", *storage, *words, BUILDAH_ISOLATION="chroot")

    def image(name, *copies):
        container = buildah("from", "scratch").split()[-1]
        for source, target in copies:
            buildah("copy", container, source, target)
        buildah("config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        buildah("commit", "--rm", container, name)

    run("debootstrap", "--variant=minbase", "bookworm", tmp_path / "debian")
    settings = [(file, "/root/.condarc") for file in [Path.home() / ".condarc"] if file.exists()]
    image("base", (tmp_path / "debian", "/"), *settings)
    certificates = os.environ.get("SSL_CERT_FILE", CERTIFICATES)
    image("mamba", (micromamba, "/bin/micromamba"), (certificates, CERTIFICATES))
    arguments = ["--build-arg=BASE=localhost/base", "--build-arg=MICROMAMBA=localhost/mamba"]
    buildah("build", "--pull=never", *arguments, "-t", "headrace", root)

    container = buildah("from", "--pull=never", "localhost/headrace").split()[-1]
    buildah("run", container, "headrace", "demo", "--frames=200")
    modules = (
        "cd /opt/headrace/lib/ucx && ldd libuct_cuda.so.0 libuct_ib_mlx5.so.0 ../libmlx5-rdmav*.so"
    )
    missing = {
        line.split()[0]
        for line in buildah("run", container, "sh", "-c", modules).splitlines()
        if "not found" in line
    }
    assert missing <= {"libcuda.so.1", "libnvidia-ml.so.1"}  # The driver's.
    shutil.rmtree(tmp_path / "images")
