"""Curves and waterfalls on the live page, in a real browser."""

import http.server
import itertools
import json
import re
import threading

import numpy as np
import pytest
from test_curve_axes import CLOCK, RADIAL, SPECTRUM, curve_of, described_as, playing, tone
from test_monitoring import ask, rendered, site


def page_of(lab, relay, fragment=""):
    curve_of(relay)
    return rendered(lab, f"http://{site(relay)}/{fragment}")


def svg_of(page, name):
    return re.search(f'<svg id="{name}".*?</svg>', page)[0]


def axis_of(page, name, side):
    """Returns the title, and the pixel of each tick by its value."""
    group = re.search(f'<g class="{side}">(.*?)</g>', svg_of(page, name))[1]
    pixel = r'd="M([\d.]+) [^"]*"' if side == "below" else r'd="M[\d.]+ ([\d.]+)[^"]*"'
    ticks = re.findall(pixel + r"></path><text[^>]*>([^<]*)<", group)
    values = {float(label.replace("\N{MINUS SIGN}", "-")): float(at) for at, label in ticks}
    return re.search(r'class="title"[^>]*>([^<]*)<', group)[1], values


def strokes_of(page):
    """Returns the pixels of each unbroken part of the curve."""
    path = re.search(r'class="trace" d="([^"]*)"', page)[1].replace("h0", "")
    return [np.array([xy.split() for xy in part.split("L")], float) for part in path.split("M")[1:]]


def read_off(ticks, pixel, of_value=float):
    return np.polyval(np.polyfit(list(ticks.values()), [of_value(v) for v in ticks], 1), pixel)


def test_a_tone_can_be_read_off_the_axes(lab):
    frame = tone(-0.125) + np.random.default_rng(1).normal(size=(4096, 2)).astype(np.float32)
    relay = playing(lab, frame, [SPECTRUM], CLOCK)
    page = page_of(lab, relay)
    (stroke,) = strokes_of(page)
    x, y = stroke[stroke[:, 1].argmin()]
    title, frequencies = axis_of(page, "curve", "below")
    assert title == "Frequency (MHz)" and {-20, -10, 0, 10, 20} <= set(frequencies)
    assert read_off(frequencies, x) == pytest.approx(-6, abs=0.1)
    title, powers = axis_of(page, "curve", "left")
    assert title == "Power (dB)" and {40, 60, 80} <= set(powers)
    assert read_off(powers, y) == pytest.approx(20 * np.log10(100 * 128), abs=0.5)
    assert axis_of(page, "times", "below") == axis_of(page, "curve", "below")
    assert axis_of(page, "times", "left")[0] == "Time before the latest frame (s)"
    assert axis_of(page, "legend", "below")[0] == "Power (dB)"

    assert axis_of(page_of(lab, relay, "#scale=linear"), "curve", "left")[0] == "Power"


def test_a_pattern_has_gaps_where_a_scale_has_no_place_for_a_value(lab):
    frame = np.array([1, 10, np.nan, 100, 0, 1000, 10_000, 10], np.float32)
    relay = described_as(lab, frame, [("azimuthal", RADIAL | {"unit": "q_A^-1"})])
    page = page_of(lab, relay)
    assert [len(stroke) for stroke in strokes_of(page)] == [2, 5]
    assert axis_of(page, "curve", "below")[0] == "q (Å⁻¹)"

    page = page_of(lab, relay, "#scale=log")
    assert [len(stroke) for stroke in strokes_of(page)] == [2, 1, 3]
    title, ticks = axis_of(page, "curve", "left")
    assert (title, list(ticks)) == ("Intensity", [1, 10, 100, 1000, 10_000])
    heights = np.concatenate(strokes_of(page))[:, 1]
    assert read_off(ticks, heights, np.log10) == pytest.approx([0, 1, 2, 3, 4, 1], abs=0.03)


@pytest.mark.parametrize(("value", "caption"), [(np.nan, "no values to show"), (0, "0 to 0")])
def test_a_curve_without_a_range_still_has_axes(lab, value, caption):
    page = page_of(lab, playing(lab, np.full(64, value, np.float32), []))
    assert re.search(rf">Frame \d+: {caption}<", page) and "NaN" not in page
    assert len(axis_of(page, "curve", "left")[1]) > 1
    assert '<div id="waterfall" hidden' in page


def page_with_frames(lab, changes, seconds):
    """The relay's page, where each request for a frame gets the next of `changes` applied to it."""
    relay = playing(lab, tone(0.125), [SPECTRUM])
    curve_of(relay)
    frame = json.loads(ask(relay, "/page/frame")[1])
    types = {"/": "text/html"}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_frame = self.path == "/page/frame"
            body = json.dumps(next(changes)(frame)) if is_frame else ask(relay, self.path)[1]
            self.send_response(200)
            self.send_header("Content-Type", types.get(self.path, "text/javascript"))
            self.end_headers()
            self.wfile.write(body.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            return rendered(lab, f"http://127.0.0.1:{server.server_port}/", seconds)
        finally:
            server.shutdown()


def at(time, **axis):
    def change(frame):
        curve = frame["curve"]
        return frame | {"time": time, "curve": curve | {"axis": curve["axis"] | axis}}

    return change


def test_the_waterfall_keeps_a_bounded_number_of_frames(lab):
    page = page_with_frames(lab, map(at, itertools.count()), 260)
    assert "Waterfall of 240 sampled" in page
    assert max(axis_of(page, "times", "left")[1]) == 200


def test_the_waterfall_starts_over_on_another_axis_and_takes_each_frame_once(lab):
    name = "<img src=x>"
    changes = itertools.chain(
        map(at, range(4)), [at(4, name=name)], itertools.repeat(at(5, name=name))
    )
    page = page_with_frames(lab, changes, 12)
    assert "Waterfall of 2 sampled" in page
    assert "&lt;img src=x&gt; (cycles/sample)" in page and "<img" not in page
