"""The time of one remote call on each engine, against a bare Ray actor.

    python benchmarks/remote_calls.py [--rounds N] [--seconds S]

Bare Ray runs on the same loopback cluster as our Ray engine, so it shares our node settings, which
switch off Ray's metrics and task events. Its large result is a read-only view; ours are private.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from kraal import remote

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cluster.support import loopback_cluster

CASES = {"nothing": "no payload", "large": "1.8 MB result"}


class Source:
    def __init__(self):
        self.frames = np.ones((250, 4, 42, 42), np.uint8)

    def nothing(self):
        return None

    def large(self):
        return self.frames


def median_time(call, seconds):
    for _ in range(30):
        call()
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def one_round(cluster, seconds, times):
    remote.connect("local")
    ours = remote.remote_class(Source)()
    for method in CASES:
        times[method, "local"].append(median_time(getattr(ours, method), seconds))
    with cluster.connected():
        import ray  # only after connect, which sets Ray up

        ours, bare = remote.remote_class(Source)(), ray.remote(Source).remote()
        for method in CASES:
            submit = getattr(bare, method).remote
            times[method, "bare"].append(median_time(lambda f=submit: ray.get(f()), seconds))
            times[method, "ray"].append(median_time(getattr(ours, method), seconds))
        del bare, submit
    times["copy"].append(median_time(Source().frames.copy, seconds / 5))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7, help="for each case in each round")
    args = parser.parse_args()
    times = defaultdict(list)
    with loopback_cluster(cpus=2) as cluster:
        for _ in range(args.rounds):
            one_round(cluster, args.seconds, times)

    median = {key: statistics.median(values) for key, values in times.items()}

    def show(key):
        return (
            f"{median[key] * 1e6:.0f} us ({min(times[key]) * 1e6:.0f}-{max(times[key]) * 1e6:.0f})"
        )

    for method, title in CASES.items():
        bare, local, ray = (median[method, engine] for engine in ("bare", "local", "ray"))
        copy = median["copy"] if method == "large" else 0
        print(title)
        print(f"  bare Ray      {show((method, 'bare'))}")
        print(f"  local engine  {show((method, 'local'))}: {bare / local:.1f}x faster")
        print(
            f"  Ray engine    {show((method, 'ray'))}: {(ray - copy) / bare:.2f}x the time"
            + (f", plus one copy of {show('copy')}" if copy else "")
        )


if __name__ == "__main__":
    main()
