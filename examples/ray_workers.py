"""Ray tasks that share the frames of a relay, and write the sum of each to a CSV file.

    python examples/ray_workers.py 127.0.0.1:13341 sums.csv --workers 4

docs/workers.md explains what happens when a worker dies.
"""

import argparse
import csv
import os

# Despite its name, the first variable works on Linux too. It keeps Ray on loopback.
os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")

import headrace
import ray
from ray.util.queue import Empty, Queue


def consume(address: str, results: Queue) -> None:
    with headrace.subscribe(address, memory="host", connect_timeout=30) as stream:
        for batch in stream:
            sums = batch.numpy().reshape(len(batch), -1).sum(axis=1)
            # `put` returns once the queue's actor has the rows, and only then is the batch
            # released. If this process dies first, the relay counts the frames as unconfirmed.
            results.put((batch.ids.tolist(), sums.tolist(), os.getpid()))
            batch.release()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("output", help="the file to create, with rows of id, sum and process id")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()

    with (
        open(arguments.output, "x", newline="", buffering=1) as output,
        # A task keeps its CPU until the stream ends, so there must be one for each.
        ray.init("local", num_cpus=arguments.workers, include_dashboard=False),
    ):
        results = Queue(maxsize=1000, actor_options={"num_cpus": 0})
        # Ray runs a task again, in a new process, when its worker dies.
        task = ray.remote(max_retries=-1)(consume)
        tasks = [task.remote(arguments.address, results) for _ in range(arguments.workers)]
        while ray.wait(tasks, num_returns=len(tasks), timeout=0)[1] or results.qsize():
            try:
                ids, sums, pid = results.get(timeout=0.5)
            except Empty:
                continue
            csv.writer(output).writerows((*row, pid) for row in zip(ids, sums, strict=True))
        ray.get(tasks)


if __name__ == "__main__":
    main()
