"""Dask workers that share the frames of a relay, and write the sum of each to a CSV file.

    python examples/dask_workers.py 127.0.0.1:13341 sums.csv --workers 4

docs/workers.md explains what happens when a worker dies.
"""

import argparse
import csv
import os
import time
from functools import partial

import headrace
from distributed import Client, Future, LocalCluster, Queue


def consume(address: str, results: Queue) -> None:
    with headrace.subscribe(address, memory="host", connect_timeout=30) as stream:
        for batch in stream:
            sums = batch.numpy().reshape(len(batch), -1).sum(axis=1)
            # `put` returns once the scheduler has the rows, and only then is the batch released.
            # If this process dies before that, the relay counts the frames as unconfirmed.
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
        LocalCluster(
            n_workers=arguments.workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
        ) as cluster,
        Client(cluster) as client,
    ):
        results = Queue(maxsize=1000)
        submit = partial(client.submit, consume, arguments.address, results, pure=False)
        tasks: dict[str, Future] = {}
        while not (tasks and all(task.done() for task in tasks.values())) or results.qsize():
            # Each worker gets one task, and so does the replacement of one that dies. Left to
            # itself, Dask could queue a task behind another that lasts as long as the stream.
            tasks = {
                worker: tasks.get(worker) or submit(workers=[worker])
                for worker in client.nthreads()
            }
            for ids, sums, pid in results.get(batch=True):
                csv.writer(output).writerows((*row, pid) for row in zip(ids, sums, strict=True))
            time.sleep(0.05)
        client.gather(tasks)


if __name__ == "__main__":
    main()
