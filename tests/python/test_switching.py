"""Runs the Headrace examples of docs/switching.md as they stand, on free ports.

A `python` block whose first line is a comment with a file name is a program. The programs of a
section run together, and between them must print exactly the section's `text` block.
"""

import re

import pytest
from harness import ROOT, free_address

PAGE = (ROOT / "docs/switching.md").read_text()
PROGRAM = re.compile(r"^```python\n(# (\w+\.py)\n.*?)^```$", re.M | re.S)
OUTPUT = re.compile(r"^```text\n(.*?)^```$", re.M | re.S)
SECTIONS = [section for section in PAGE.split("\n## ") if PROGRAM.search(section)]


def test_every_example_of_headrace_is_run():
    blocks = re.findall(r"^```python\n(.*?)^```$", PAGE, re.M | re.S)
    assert [b for b in blocks if "headrace" in b] == [text for text, _ in PROGRAM.findall(PAGE)]
    assert SECTIONS


@pytest.mark.parametrize("section", SECTIONS, ids=lambda section: section.splitlines()[0])
def test_section(lab, section):
    programs = []
    for text, name in PROGRAM.findall(section.replace("127.0.0.1:13341", free_address())):
        (lab.folder / name).write_text(text)
        programs.append(lab.python(name))
    for program in programs:
        program.finish()
        assert "Traceback" not in program.err
    assert ["".join(program.out for program in programs)] == OUTPUT.findall(section)
