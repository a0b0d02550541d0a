import functools
import os

import pytest
from harness import DQRI, UDP, Lab, has_oldest_ucx


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def why_no_gpu(tmp_path_factory):
    @functools.cache
    def ask():
        lab = Lab(tmp_path_factory.mktemp("gpu"))
        check = lab.relay(DQRI, source=UDP, compute={"device": "cuda:0"}, options=["--check"])
        return check.err.split("compute.device: ")[-1].split(";")[0] if check.popen.wait(60) else ""

    return ask


@pytest.fixture
def gpu(why_no_gpu):
    if why := why_no_gpu():
        assert not os.environ.get("HEADRACE_REQUIRE_GPU"), why
        pytest.skip(why)


@pytest.fixture(params=["cpu", "cuda:0"])
def compute(request):
    if request.param != "cpu":
        request.getfixturevalue("gpu")
    # On two cores the default is 0 threads, which the other tests cover.
    return {"device": request.param, "threads": 3}


@pytest.fixture(scope="session")
def oldest_ucx():
    """It copies over nothing but TCP when it handles failures."""
    return has_oldest_ucx()


@pytest.fixture
def shared_memory(oldest_ucx):
    if oldest_ucx:
        pytest.skip("this UCX copies over TCP")
