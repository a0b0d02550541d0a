"""Measures the rows of `headrace bench python`, and prints each as a line of JSON."""

import argparse
import importlib.util

from ._bench_host import HostBench
from ._bench_torch import TorchBench


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7)
    parser.add_argument("--gpu", action="store_true")
    arguments = parser.parse_args()
    settings = arguments.only, arguments.repeats, arguments.seconds
    if arguments.gpu and importlib.util.find_spec("torch"):
        TorchBench(*settings).run()
    HostBench(*settings).run()


if __name__ == "__main__":
    main()
