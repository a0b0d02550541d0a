"""Run by an installation's own Python: uses its command and both of its native modules."""

import re
import subprocess
import sys
from pathlib import Path

import headrace
import numpy as np

FRAMES = 200
PIPELINE = Path("pipeline.yaml")
PIPELINE.write_text(f"""
source: {{type: generator, frames: {FRAMES}}}
frame: {{shape: [256, 256], dtype: uint16}}
layout: {{preset: dqri}}
stages: [{{type: scale_offset, scale: 1.25, offset: -32}}]
output: {{listen: "127.0.0.1:0", wait_for: 1}}
""")


def frames_of(stream):
    with stream:
        return np.concatenate([batch.numpy().copy() for batch in stream])


command = [sys.executable, "-m", "headrace", "run", PIPELINE, "--duration=2min"]
with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as relay:
    address = next(m[1] for line in relay.stderr if (m := re.search(r"listening on (\S+)", line)))
    received = frames_of(headrace.subscribe(address, memory="host", timeout=60))
assert relay.returncode == 0
assert received.shape == (FRAMES, 256, 256) and received.std() > 0
assert np.array_equal(received, frames_of(headrace.read(PIPELINE, memory="host", timeout=60)))

headrace.run(PIPELINE, changes={"output": None}, save="frames.h5", force=True)
assert Path("frames.h5").stat().st_size > received.nbytes

# This exception starts in yaml-cpp, and passes from one native module to the other.
PIPELINE.write_text("source: [")
try:
    headrace.run(PIPELINE)
except headrace.InputError as error:
    assert PIPELINE.name in str(error)
else:
    raise AssertionError("a broken pipeline file was accepted")

print("UCX:", headrace._native.ucx_library())
