"""What all rows of `headrace bench python` share."""

import json
from pathlib import Path
from typing import Any

Measurement = dict[str, Any]
HERE = Path(__file__).parent


class Bench:
    def __init__(self, only: str, repeats: int, seconds: float) -> None:
        self.only, self.repeats, self.seconds = only, repeats, seconds

    def report(
        self, ours: Measurement, baseline: Measurement, frame_bytes: int, transport: str
    ) -> None:
        row = {**ours, "baseline": baseline, "frame_bytes": frame_bytes, "transport": transport}
        print(json.dumps(row), flush=True)
