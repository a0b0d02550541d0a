"""Each folder here holds what users of one release wrote and stored. None of it may be changed to
make a test pass: a failure means that a promise to those users has been broken."""

import shutil
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "system"))
pytest.register_assert_rewrite("pins")
from harness import BIN, Lab  # noqa: E402

sys.path.insert(0, str(BIN.parent / "python"))


@pytest.fixture
def lab(tmp_path, request, monkeypatch):
    """Its folder starts with the pipeline files and inputs that lie beside the test."""
    # UCX otherwise spends 0.4 s of each start on hooks that host memory does not need.
    monkeypatch.setenv("UCX_MEM_EVENTS", "no")
    for name in "pipelines", "inputs":
        if (folder := request.path.with_name(name)).is_dir():
            shutil.copytree(folder, tmp_path / name)
    made = Lab(tmp_path)
    yield made
    made.close()
