"""tools/check_layers.py, which `./dev lint` runs, on small trees."""

import subprocess
import sys

import pytest
from harness import ROOT

CHECK = ROOT / "tools/check_layers.py"
pytestmark = pytest.mark.skipif(not CHECK.exists(), reason="the bundle has no sources")


@pytest.mark.parametrize(
    ("file", "included", "fault"),
    [
        ("engine/listed.cpp", "core/clock.hpp", ""),
        ("core/a.hpp", "engine/engine.hpp", "core/ may not include engine/engine.hpp"),
        ("transport/publish/a.hpp", "transport/subscribe/b.hpp", "transport/publish/ may not"),
        ("relay/a.hpp", "tools/cli/commands.hpp", "relay/ may not"),
        ("engine/forgotten.cpp", "core/clock.hpp", "list it in src/engine/CMakeLists.txt"),
        ("core/a.hpp", "core/../relay/relay.hpp", "core/ may not"),
        ("assemble/a.hpp", "ucp/api/ucp.h", "assemble/ may not"),
        ("core/a.hpp", "memory", ""),
        ("attic/a.hpp", "core/clock.hpp", "its folder is in no layer"),
    ],
)
def test_a_wrong_include_or_an_unlisted_file_is_named(tmp_path, file, included, fault):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include <{included}>\n")
    (tmp_path / file).with_name("CMakeLists.txt").write_text(
        "add_sources(a listed.cpp)  # forgotten.cpp"
    )
    run = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True)
    assert run.returncode == bool(fault)
    assert fault in run.stderr
