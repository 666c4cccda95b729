"""The time of one remote call on each engine, against a bare Ray actor.

    python benchmarks/remote_calls.py [--rounds N] [--seconds S]

Bare Ray runs on the same loopback cluster as our Ray engine, so it shares our node settings, which
switch off Ray's metrics and task events. Its large result is a read-only view; ours are private.
The callers take turns of a tenth of a second, and a round's figure is the median of its calls.
"""

import argparse
import functools
import json
import multiprocessing
import statistics
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from figures import tables

from kraal import remote

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cluster.support import loopback_cluster

CASES = {"nothing": "no payload", "large": "1.8 MB"}
TURN_S = 0.1


class Source:
    def __init__(self):
        self.frames = np.ones((250, 4, 42, 42), np.uint8)

    def nothing(self):
        return None

    def large(self):
        return self.frames


def turn(call):
    """The time of each call, in microseconds."""
    call()
    times, end = [], time.perf_counter() + TURN_S
    while (start := time.perf_counter()) < end:
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return times


@functools.cache
def local_source():
    remote.connect("local")
    return remote.remote_class(Source)()


def local_turn(method):
    """Runs in a second process, since a process uses one engine at a time."""
    return turn(getattr(local_source(), method))


def rounds(count, seconds, other_process):
    import ray  # only after connect, which sets Ray up

    ours, bare, plain = remote.remote_class(Source)(), ray.remote(Source).remote(), Source()

    def one_round(turns):
        times = defaultdict(list)
        for _ in range(turns):
            for method, case in CASES.items():
                submit = getattr(bare, method).remote
                times[f"bare Ray, {case}"] += turn(lambda f=submit: ray.get(f()))
                times[f"local engine, {case}"] += other_process.submit(local_turn, method).result()
                times[f"Ray engine, {case}"] += turn(getattr(ours, method))
            times["one copy, 1.8 MB"] += turn(plain.frames.copy)
        return {f"{name}, µs": statistics.median(values) for name, values in times.items()}

    one_round(turns=2)  # everything starts and warms up
    for _ in range(count):
        yield one_round(max(1, round(seconds / TURN_S)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7, help="for each case in each round")
    parser.add_argument("--jsonl", type=Path, help="append each round's figures to this file")
    args = parser.parse_args()
    figures = defaultdict(list)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_process,
        loopback_cluster(cpus=2) as cluster,
        cluster.connected(),
    ):
        for row in rounds(args.rounds, args.seconds, other_process):
            for name, value in row.items():
                figures[name].append(value)
            if args.jsonl:
                with args.jsonl.open("a") as file:
                    print(json.dumps(row), file=file)
    print(tables(figures))


if __name__ == "__main__":
    main()
