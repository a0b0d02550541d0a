#!/usr/bin/env python3
"""Measure what a second relay, a join or a Python stage costs, beside a run without it.

Packets come from the generator, and each step is a process. docs/performance.md explains the cases.
"""

import argparse
import json
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rates import DEADLINE_S, Scenario, Trial, pipeline

# Each case, with the one that it is compared with. `recv --verify` cannot check a join or a Python
# stage, so those cases and their baseline only count their frames.
BASELINES = {
    "alone": "alone",
    "second relay": "alone",
    "second relay with stage": "alone",
    "alone, unverified": "alone, unverified",
    "Python stage": "alone, unverified",
    "join of two": "alone, unverified",
}
DOUBLE = "def double(frames, info):\n    return frames * 2\n"


def pipelines(case: str, scenario: Scenario, folder: Path) -> list[dict[str, Any]]:
    first = pipeline(scenario, folder)
    second = {"compute": first["compute"], "output": first["output"]}
    if case == "Python stage":
        (folder / "double.py").write_text(DOUBLE)
        first["stages"].append({"type": "python", "call": "double:double"})
    elif case == "second relay with stage":
        second["stages"] = first.pop("stages")
    elif case == "join of two":
        return [first, first, second]
    return [first, second] if case.startswith("second relay") else [first]


def measure(case: str, scenario: Scenario, program: str) -> float:
    """Returns the lower of the last relay's and the consumer's rates, in Gbit/s."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        addresses: list[str] = []
        trials, processes = [], []
        for index, content in enumerate(pipelines(case, scenario, folder)):
            if "source" not in content:
                connect = addresses if len(addresses) > 1 else addresses[0]
                content["source"] = {"type": "relay", "connect": connect}
            file = folder / f"{index}.yaml"
            file.write_text(json.dumps(content))
            (folder / str(index)).mkdir()
            trial = Trial(program, folder / str(index), stack)
            launcher = [sys.executable, "-m", "headrace"] if case == "Python stage" else None
            processes.append(trial.start("run", file, launcher=launcher))
            addresses.append(trial.relay_says(processes[-1], "listening").split()[-1])
            trials.append(trial)
        verify = ["--verify"] if BASELINES[case] == "alone" else []
        processes.append(
            trials[-1].start("recv", addresses[-1], *verify, "--memory", scenario.memory)
        )
        if any(process.wait(DEADLINE_S) != 0 for process in reversed(processes)):
            raise RuntimeError("".join(trial.logs() for trial in trials))
        reports = [json.loads(path.read_text()) for path in trials[-1].folder.glob("*.json")]
        received = next(r["frames"]["received"] for r in reports if "received" in r["frames"])
        complete = next(r["frames"]["complete"] for r in reports if "complete" in r["frames"])
        if not received == complete == scenario.frames:
            raise RuntimeError(f"{case}: {complete} complete and {received} received frames")
        return float(min(report["gbit_per_s"] for report in reports))


def main() -> None:
    root = Path(__file__).resolve().parents[1]
    built = root / "build/bin/headrace"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(BASELINES), help=", ".join(BASELINES))
    parser.add_argument("--memory", choices=["device", "host"], default="device")
    parser.add_argument("--frames", type=int, default=1_500_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--program", default=built if built.exists() else root / "bin/headrace")
    arguments = parser.parse_args()

    scenario = Scenario(ports=0, gbit=0, frames=arguments.frames, memory=arguments.memory)
    wanted = {*arguments.cases, *(BASELINES[case] for case in arguments.cases)}
    rates: dict[str, list[float]] = {case: [] for case in BASELINES if case in wanted}
    for _ in range(arguments.repeats):
        for case, measured in rates.items():
            measured.append(measure(case, scenario, str(arguments.program)))
    print(f"{'':<26}{'Gbit/s':>8}{'lowest':>8}{'highest':>8}{'of baseline':>13}")
    for case, measured in rates.items():
        median = statistics.median(measured)
        share = median / statistics.median(rates[BASELINES[case]])
        print(f"{case:<26}{median:>8.1f}{min(measured):>8.1f}{max(measured):>8.1f}{share:>13.2f}")


if __name__ == "__main__":
    main()
