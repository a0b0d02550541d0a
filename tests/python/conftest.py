"""The module's tests use the system tests' harness, and the module of the same build."""

import os
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "system"))
from harness import BIN, Lab

PACKAGES = str(BIN.parent / "python")
sys.path.insert(0, PACKAGES)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGES, os.environ.get("PYTHONPATH")]))


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def gpu():
    import headrace

    try:
        headrace.publish("127.0.0.1:0", memory="device", pool="1MiB").close()
    except headrace.InputError as error:
        assert not os.environ.get("HEADRACE_REQUIRE_GPU"), error
        pytest.skip(str(error))


@pytest.fixture(params=["host", "device"])
def memory(request):
    if request.param != "host":
        request.getfixturevalue("gpu")
    return request.param
