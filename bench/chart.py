#!/usr/bin/env python3
"""Draw the JSON of `headrace bench --json` as SVG: each rate as a multiple of its baseline.

Rows with an unequal baseline are left out, and rates that the sender limited are marked.
"""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LABELS, BARS, ROW, TOP = 1130, 360, 300, 20, 52
TICKS = (0.25, 0.5, 1, 2, 4)
SENDER_LIMITED = "the sender is the limit"
FOOTNOTES = (
    "* Limited by the sender. A grey bar divides two such rates, and ranks neither receiver.",
    "UDP ran over loopback, with UDP_SEGMENT and UDP_GRO unless it says no offloads.",
    "In the transport rows Headrace is zero-copy, whereas plain UCX copies each message.",
)


def is_comparable(row: dict[str, Any]) -> bool:
    """Whether the row's ratio to its baseline means something. See docs/performance.md."""
    name = row["name"]
    if not row["gbit_per_s"] or not row["baseline"]["gbit_per_s"] or name.startswith("stage"):
        return False
    # The other baselines of the transport neither write nor read their data.
    return not name.startswith("transport") or name.endswith("against plain UCX")


def is_sender_limited(measurement: dict[str, Any]) -> bool:
    return measurement.get("note") == SENDER_LIMITED


def rate_of(measurement: dict[str, Any]) -> str:
    return f"{measurement['gbit_per_s']:,.0f}" + "*" * is_sender_limited(measurement)


def x_of(ratio: float) -> float:
    ratio = min(max(ratio, TICKS[0]), TICKS[-1])
    return LABELS + BARS * math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(row: dict[str, Any], y: int) -> list[str]:
    rate, baseline = row["gbit_per_s"], row["baseline"]
    ratio = rate / baseline["gbit_per_s"]
    left, right = sorted((x_of(1), x_of(ratio)))
    colour = "#2a78b5" if ratio >= 1 else "#d9822b"
    figures = f"{rate_of(row)} against {rate_of(baseline)} for {baseline['name']}"
    if is_sender_limited(row) and is_sender_limited(baseline):
        colour = "#999"
    else:
        figures += f" ({ratio:.2f} x)"
    return [
        text(LABELS - 8, y + 13, row["name"], "end"),
        f'<rect x="{left:.0f}" y="{y + 3}" width="{max(right - left, 2):.0f}" height="13"'
        f' fill="{colour}"/>',
        text(LABELS + BARS + 12, y + 13, figures),
    ]


def chart(document: dict[str, Any]) -> str:
    rows = [row for row in document["results"] if is_comparable(row)]
    machine, bottom = document["machine"], TOP + ROW * len(rows)
    title = f"Gbit/s within a machine: {machine['cores']} cores, {machine['gpu'] or 'no GPU'}"
    height = bottom + ROW * (len(FOOTNOTES) + 1)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LABELS + BARS / 2, 18, title, "middle"),
    ]
    for tick in TICKS:
        stroke = "#444" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x_of(tick):.0f} {TOP - 4}V{bottom}" stroke="{stroke}"/>')
        parts.append(text(x_of(tick), TOP - 10, f"{tick:g} x", "middle"))
    for index, row in enumerate(rows):
        parts += bar(row, TOP + ROW * index)
    for line, note in enumerate(FOOTNOTES, start=1):
        parts.append(text(LABELS - 8, bottom + 4 + ROW * line, note))
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="from machines of one kind")
    parser.add_argument("--benchmarks", nargs="+", default=[""], help="draw only their rows")
    options = parser.parse_args()
    runs = [json.loads(path.read_text()) for path in options.json]
    rows = (row for run in runs for row in run["results"])
    chosen = [row for row in rows if row["name"].startswith(tuple(options.benchmarks))]
    print(chart({**runs[0], "results": chosen}))
