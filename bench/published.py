#!/usr/bin/env python3
"""Run the benchmarks behind the manual's figures on one GPU machine, and keep what they print.

`headrace` must be on the PATH. A step whose result is already in the folder is not run again, so a
run that was cut short can go on. The rows of `headrace bench` are gathered in machine.json.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

# The arguments of `headrace bench`.
BENCHMARKS = {
    "memory": "pipeline --only 'from memory'",
    "small": "pipeline --only '1 KiB'",
    "formats": "assemble --only 'thread(s)'",
    "udp": "pipeline --only 'UDP, 8 KiB'",
    "udp-1400": "assemble --only '1,400 B'",
    "veth": "pipeline --only veth",
    "one-port": "assemble --only 'one port'",
    "spead": "assemble --only SPEAD",
    "latency": "latency",
    "transport": "transport",
    "pairings": "pairings",
    "stages": "stages",
    "cpu": "cpu",
    "compress": "compress",
    "python": "python",
}
# The scripts in this folder.
SCRIPTS = {
    "reductions": "reductions.py",
    "composed": "composed.py --frames 700000",
    "detectors": "rates.py jungfrau-generator jungfrau-udp",
    "acquisitions": "acquisitions.py --device cuda:0 --folder /dev/shm --points 500",
    "changes-1": "changes.py --device cuda:0 --gbit 10 --modules 1 --seconds 4",
    "changes-18": "changes.py --device cuda:0 --gbit 10 --modules 18 --seconds 8",
    "recording": "recording.py --writers 1 4 8 --memory pinned device --mebibytes 6144",
    "history": "history.py",
    "stream2": "stream2.py --seconds 2 --repeats 1",
    "watched": "watched.py",
}
STEPS = [*BENCHMARKS, *SCRIPTS]


def command_of(step: str, hold: str) -> list[str]:
    if step in BENCHMARKS:
        return ["headrace", "bench", *shlex.split(BENCHMARKS[step]), "--json", f"--hold={hold}"]
    script, *arguments = shlex.split(SCRIPTS[step])
    return [sys.executable, str(Path(__file__).with_name(script)), *arguments, "--program=headrace"]


def run(step: str, command: list[str], result: Path) -> bool:
    """Only a step that succeeds has a result. What a failed one printed is in its log."""
    log = result.with_suffix(".log")
    start = time.monotonic()
    with log.open("wb") as errors:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, check=False)
        if done.returncode != 0:
            errors.write(done.stdout)
            print(f"{step}: failed; see {log}", flush=True)
            return False
    result.write_bytes(done.stdout)
    print(f"{step}: {time.monotonic() - start:.0f} s", flush=True)
    return True


def gather(folder: Path) -> None:
    results = (folder / f"{step}.out" for step in BENCHMARKS)
    documents = [json.loads(path.read_text()) for path in results if path.exists()]
    if documents:
        rows = [row for document in documents for row in document["results"]]
        gathered = {"machine": documents[0]["machine"], "results": rows}
        (folder / "machine.json").write_text(json.dumps(gathered, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for each step's result and log")
    parser.add_argument("steps", nargs="*", default=STEPS, help=", ".join(STEPS))
    parser.add_argument("--hold", default="30s", help="as for headrace bench")
    options = parser.parse_args()
    if unknown := [step for step in options.steps if step not in STEPS]:
        parser.error(f"there is no step {unknown[0]}; choose among {', '.join(STEPS)}")

    options.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for step in options.steps:
        result = options.folder / f"{step}.out"
        if not result.exists():
            failed |= not run(step, command_of(step, options.hold), result)
        gather(options.folder)
    sys.exit(failed)


if __name__ == "__main__":
    main()
