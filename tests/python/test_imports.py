"""A consumer's process loads only the libraries that a consumer needs."""

import subprocess
import sys

SCRIPT = """
import re, pathlib, headrace

def relay_libraries():
    maps = pathlib.Path("/proc/self/maps").read_text()
    return sorted(set(re.findall(r"lib(hdf5|curl|hwloc|yaml-cpp)[.-]", maps)))

with headrace.publish("127.0.0.1:0") as out, headrace.subscribe(out.address, memory="host"):
    assert relay_libraries() == [], relay_libraries()
headrace.run({
    "source": {"type": "generator", "frames": 1},
    "frame": {"shape": [256, 256], "dtype": "uint16"},
    "layout": {"preset": "dqri"},
    "compute": {"device": "cpu"},
})
assert "hwloc" in relay_libraries()
"""


def test_the_relays_libraries_are_loaded_only_with_a_relay():
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stderr
