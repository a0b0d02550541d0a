#!/usr/bin/env python3
"""Draw the JSON of `headrace bench --json` as SVG: each rate as a multiple of its baseline."""

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any

WIDTH, LABELS, BARS, ROW, TOP = 1060, 350, 360, 20, 52
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)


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
    figures = f"{ratio:.2f} x: {rate:,.0f} to {baseline['gbit_per_s']:,.0f} for {baseline['name']}"
    return [
        text(LABELS - 8, y + 13, row["name"], "end"),
        f'<rect x="{left:.0f}" y="{y + 3}" width="{max(right - left, 2):.0f}" height="13"'
        f' fill="{colour}"/>',
        text(LABELS + BARS + 12, y + 13, figures),
    ]


def chart(document: dict[str, Any]) -> str:
    rows = [
        row
        for row in document["results"]
        if row["gbit_per_s"]
        and row["baseline"]["gbit_per_s"]
        and not row["name"].startswith("stage")
    ]
    machine, bottom = document["machine"], TOP + ROW * len(rows)
    title = f"Gbit/s within one machine: {machine['cores']} cores, {machine['gpu'] or 'no GPU'}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"'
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
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="+", help="from machines of one kind")
    runs = [json.loads(path.read_text()) for path in parser.parse_args().json]
    print(chart({**runs[0], "results": [row for run in runs for row in run["results"]]}))
