#!/usr/bin/env python3
"""Measure what the live page costs: a relay at full rate, in turns without it and while watched."""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

PIPELINE = {
    "source": {"type": "generator"},
    "frame": {"shape": [256, 256], "dtype": "uint16"},
    "layout": {"preset": "dqri"},
    "stages": [{"type": "scale_offset", "scale": 1.25, "offset": -32}],
}


def rate(program: str, folder: Path, watched: bool) -> float:
    file, report = folder / "pipeline.yaml", folder / "report.json"
    file.write_text(
        json.dumps({**PIPELINE, "output": {"metrics": "127.0.0.1:0"} if watched else {}})
    )
    command = [program, "run", str(file), "--duration=3s", f"--report={report}"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    answers = 0
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as relay:
        site = next((line.split()[-1] for line in relay.stderr or () if "http://" in line), "")
        while site and relay.poll() is None:
            for path in "/page/status", "/page/frame", "/metrics":
                with suppress(OSError), direct.open(site + path, timeout=5) as answer:
                    answers += bool(answer.read())
            time.sleep(0.1)
    if relay.returncode != 0 or (watched and not answers):
        raise SystemExit("the relay failed, or did not answer")
    return float(json.loads(report.read_text())["gbit_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "build/bin/headrace"))
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as folder:
        pairs = [
            [rate(program, Path(folder), watched) for watched in (False, True)] for _ in range(5)
        ]
    for name, rates in zip(("without metrics", "watched"), zip(*pairs, strict=True), strict=True):
        print(
            f"{name}: {statistics.median(rates):.1f} Gbit/s ({min(rates):.1f} to {max(rates):.1f})"
        )


if __name__ == "__main__":
    main()
