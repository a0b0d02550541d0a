"""--verbose, --quiet and --timestamps."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from harness import SMALL, pcap_of, small_packets


def replay(lab, before=(), after=(), status=0, env=None):
    """A run with an info line, and with a warning of a packet that is too short."""
    (lab.folder / "capture").write_bytes(pcap_of([*small_packets(range(3)), b"x"]))
    pipeline = lab.pipeline(SMALL, source={"type": "capture", "path": "capture"})
    relay = lab.start(*before, "run", pipeline, *after, env=env)
    relay.finish(status)
    return relay


def levels_in(text):
    prefixes = (re.match(r"(debug|warning|error): ", line) for line in text.splitlines())
    return {prefix[1] if prefix else "info" for prefix in prefixes}


@pytest.mark.parametrize(
    ("flags", "levels"),
    [
        ([], {"info", "warning"}),
        (["--quiet"], {"warning"}),
        (["--verbose"], {"debug", "info", "warning"}),
    ],
)
@pytest.mark.parametrize("position", ["before", "after"])
def test_flags_choose_the_levels_and_leave_the_results(lab, flags, levels, position):
    relay = replay(lab, **{position: flags})
    assert levels_in(relay.err) == levels
    assert re.search(r"3 +complete|complete +3", relay.out)


def test_errors_are_written_even_when_quiet(lab):
    relay = replay(lab, after=["--quiet", "--set=frame.dtype=uint3"], status=2)
    assert levels_in(relay.err) == {"error"}


def test_verbose_and_quiet_exclude_each_other(lab):
    assert "give one of them" in replay(lab, ["--verbose"], ["--quiet"], status=2).err


def test_every_line_begins_with_the_time_in_utc(lab):
    start = datetime.now(UTC) - timedelta(milliseconds=1)
    relay = replay(lab, after=["--timestamps", "--verbose"], env={"TZ": "JST-9"})
    stamps, texts = zip(*(line.split(" ", 1) for line in relay.err.splitlines()), strict=True)
    assert levels_in("\n".join(texts)) == {"debug", "info", "warning"}
    for stamp in stamps:
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", stamp)
        assert start <= datetime.fromisoformat(stamp) <= datetime.now(UTC)


def test_a_quiet_demo_still_finds_its_relay(lab):
    demo = lab.start("demo", "--quiet", "--frames=100")
    assert demo.finish()["groups"]["default"]["delivered"] == 100
    assert levels_in(demo.err) <= {"warning"}
