"""These tests check Headrace with other people's packages. They have the system tests' harness and
fixtures, and the module of the same build."""

import os
import runpy
import sys
from pathlib import Path

SYSTEM = Path(__file__).parents[1] / "system"
sys.path.append(str(SYSTEM))
FIXTURES = runpy.run_path(str(SYSTEM / "conftest.py"))
lab, why_no_gpu, gpu, compute = (FIXTURES[name] for name in ("lab", "why_no_gpu", "gpu", "compute"))

PACKAGES = str(sys.modules["harness"].BIN.parent / "python")
sys.path.insert(0, PACKAGES)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGES, os.environ.get("PYTHONPATH")]))
