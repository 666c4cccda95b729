"""Bytes on the wire for each step of the default Pong run, with the actors on another host.

    python benchmarks/cluster_wire.py [--seconds S] [flags for train.py]

The hosts are network namespaces, so this needs Linux. The figures are the link's own counters,
with Ray's heartbeats and all headers. What goes to the actors is almost wholly weights.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kraal.store.history import read_history

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cluster import hosts
from tests.cluster.support import ROOT, wait_until


def reading(run, process, host):
    """Steps, updates, and bytes in and out, at the next row of metrics after learning has begun."""
    seen = len(read_history(run))

    def next_row():
        if process.poll() is not None:
            sys.exit("train.py has ended.")
        rows = read_history(run)[seen:]
        return rows and rows[-1].get("updates") and rows[-1]

    row = wait_until(next_row, seconds=300, pause=0.02)
    return row["sample_steps"], row["updates"], *host.traffic()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=15)
    args, flags = parser.parse_known_args()
    if reason := hosts.why_unavailable():
        sys.exit(f"Cannot run: {reason}")
    with hosts.network() as network, tempfile.TemporaryDirectory() as folder:
        learner, actors = network.add("learner"), network.add("actors")
        learner.xparl("start", "--port", 8010, "--host", learner.ip, "--cpu_num", 0)
        actors.xparl("connect", "--address", f"{learner.ip}:8010", "--cpu_num", 2)
        run = Path(folder, "run")
        flags = [f"--run_dir={run}", "--actor_num=2", "--log_metrics_interval_s=0.5", *flags]
        command = [*learner.prefix, sys.executable, "train.py", *flags]
        with subprocess.Popen(
            command, cwd=ROOT, env=learner.env, stdout=subprocess.DEVNULL
        ) as train:
            try:
                before = reading(run, train, learner)
                time.sleep(args.seconds)
                after = reading(run, train, learner)
                train.terminate()
                train.wait(60)
                size = (run / "policy.safetensors").stat().st_size
            finally:
                train.kill()
    steps, updates, received, sent = (b - a for a, b in zip(before, after, strict=True))
    print(f"{steps:,} steps and {updates:,.0f} updates; the weights are {size / 1e6:.2f} MB")
    print(f"from actors  {received / steps:8,.0f} bytes a step")
    print(
        f"to actors    {sent / steps:8,.0f} bytes a step, {sent / updates / 1e6:.2f} MB an update"
    )


if __name__ == "__main__":
    main()
