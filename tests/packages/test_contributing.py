"""CONTRIBUTING.md's parts, added to a copy of the checkout in the way that it describes."""

import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "system"))
from harness import pcap_of

TABLES = {
    "stages": "stage_table.hpp",
    "presets": "preset_table.hpp",
    "source": "source_table.hpp",
    "record": "format_table.hpp",
}


def insert(file, after, text):
    content = file.read_text()
    assert re.search(after, content)
    file.write_text(re.sub(after, lambda found: found[0] + text, content, count=1))


def test_the_guides_parts_build_and_work(run, root, tmp_path):
    copy = tmp_path / "checkout"
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(".*", "build"))
    guide = (root / "CONTRIBUTING.md").read_text()
    parts = {}
    for path, text in re.findall(r"```\w+\n(?://|#) (\S+)\n(.*?)```", guide, re.DOTALL):
        (copy / path).parent.mkdir(exist_ok=True)
        (copy / path).write_text(text)
        if path.endswith((".cpp", ".cu")):
            _, kind, name, file = path.split("/")
            after = r"  CUDA\n" if file.endswith(".cu") else r"add_sources\(\w+\n"
            insert(copy / "src" / kind / "CMakeLists.txt", after, f"{name}/{file}\n")
            parts[kind] = name
    assert parts.keys() == TABLES.keys()

    options = "-DHEADRACE_TESTS=OFF -DHEADRACE_PYTHON=OFF -DCMAKE_CXX_FLAGS_RELEASE=-O0"
    configure = f"""root={root}; source tools/environment.sh; use_environment; root=$PWD
        configure release build {options}"""
    run("bash", "-ec", configure, cwd=copy)
    tools = {"PATH": f"{root}/.env/bin:/usr/bin:/bin"}
    build = ["ninja", "-C", copy / "build", "-k0", "headrace_cli"]
    with pytest.raises(AssertionError, match="should have been declared"):
        run(*build, **tools)
    for kind, name in parts.items():
        macro = "FORMAT" if kind == "record" else "TYPE"
        insert(copy / "src" / kind / TABLES[kind], rf"\({macro}\) +\\\n", f"{macro}({name}) \\\n")
    run(*build, **tools)

    frames = np.random.default_rng(1).integers(0, 256, (20, 4, 1024), dtype=np.uint8)
    packets = [b"TOY1" + struct.pack(">IH", *at) + frames[at].tobytes() for at in np.ndindex(20, 4)]
    (copy / "packets.bin").write_bytes(b"".join(packets))
    (copy / "toy.pcap").write_bytes(pcap_of(packets))
    run("build/bin/headrace", "run", "toy.yaml", "--save=out.raw", cwd=copy)
    assert (copy / "out.raw").read_bytes() == (~frames).tobytes()
    assert "preset: toy" in run("build/bin/headrace", "inspect", "toy.pcap", "--suggest", cwd=copy)
