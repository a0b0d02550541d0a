"""The C++ unit tests, each in a process of its own, so that they run beside the other tests."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import BIN, quick_start

pytestmark = pytest.mark.unit


def run_googletest(option):
    """Returns its report on each test, by name, and its output."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "report.json"
        command = [BIN / "headrace_tests", option, f"--gtest_output=json:{report}"]
        run = subprocess.run(
            command,
            env={**quick_start(), **os.environ},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=600,
        )
        if run.returncode != 0:
            pytest.fail(f"exit status {run.returncode}\n{run.stdout}", pytrace=False)
        suites = json.loads(report.read_text())["testsuites"]
    tests = {f"{s['name']}.{test['name']}": test for s in suites for test in s["testsuite"]}
    return tests, run.stdout


def cases():
    for name in run_googletest("--gtest_list_tests")[0]:
        # These take turns, since a sanitizer multiplies the memory that each of them needs.
        marks = [pytest.mark.xdist_group("gibibyte")] if "Gibibyte" in name else []
        yield pytest.param(name, marks=marks)


@pytest.mark.parametrize("name", list(cases()))
def test_unit(name):
    tests, output = run_googletest(f"--gtest_filter={name}")
    if tests[name]["result"] == "SKIPPED":
        # Debian 12's GoogleTest leaves the reason out of its report.
        pytest.skip(output.partition(": Skipped\n")[2].partition("\n")[0])
    assert tests[name]["result"] == "COMPLETED"
