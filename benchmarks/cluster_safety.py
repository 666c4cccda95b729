"""Whether a pre-empted run on two hosts saves itself, and what encryption costs such a run.

    python benchmarks/cluster_safety.py preemption [--trials 30] [flags for kraal train impala]
    python benchmarks/cluster_safety.py encryption [--seconds 30] [--rounds 3] [the same flags]

The hosts are network namespaces, so this needs Linux. Pre-emption trains on CartPole, which starts
quickly. Encryption trains on Pong, with every actor on the other host.
"""

import argparse
import contextlib
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from kraal.store.history import read_history

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.cluster import hosts
from tests.cluster.support import read_each, wait_until


class Job:
    """A cluster of two hosts, and a run on it that has begun to learn."""

    def __init__(self, stack, network, folder, actors, start_flags, flags):
        self.folder, self.log = folder / "run", folder / "log"
        first, second = network
        address = f"{first.ip}:8010"
        start = ["start", "--port", 8010, "--host", first.ip, "--cpu_num", 0, *start_flags]
        head = stack.enter_context(first.blocking(*start))
        assert "Started" in (line := head.stdout.readline()), line
        join = ["connect", "--address", address, "--cpu_num", actors]
        self.nodes = [head, stack.enter_context(second.blocking(*join))]

        command = [*first.prefix, sys.executable, "-m", "kraal", "train", "impala", "--auto_resume"]
        command += [f"--master_address={address}", f"--run_dir={self.folder}"]
        command += [f"--actor_num={actors}", "--log_metrics_interval_s=0.3", *flags]
        output = stack.enter_context(self.log.open("w"))
        self.training = subprocess.Popen(command, env=first.env, stdout=output, stderr=output)
        stack.enter_context(self.training)
        stack.callback(self.training.kill)
        self.next_row(actors)

    def next_row(self, actors):
        seen = len(read_history(self.folder))

        def arrived():
            assert self.training.poll() is None, self.log.read_text()
            rows = read_history(self.folder)[seen:]
            return rows and rows[-1]["actors_alive"] == actors and rows[-1]

        return wait_until(arrived, seconds=300)


def family(commands):
    parents = [psutil.Process(command.pid) for command in commands]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]


def preempt(job, node_signal, rng):
    """Signal every process at a random moment, in a random order. Return whether it saved."""
    time.sleep(rng.uniform(0, 2))
    signals = dict.fromkeys(family(job.nodes), node_signal)
    signals |= dict.fromkeys(family([job.training]), signal.SIGTERM)
    steps = read_history(job.folder)[-1]["sample_steps"]
    read_each(rng.sample(list(signals), len(signals)), lambda each: each.send_signal(signals[each]))
    status = job.training.wait(120)
    saved = [int(path.stem[5:]) for path in job.folder.glob("checkpoints/step-*.safetensors")]
    print(f"nodes got {node_signal.name}: status {status}, checkpoint at {max(saved, default=0):,}")
    return "Saved. To continue" in job.log.read_text() and max(saved) >= steps


def preemption(network, folder, args, flags):
    """Each trial continues from the last one's checkpoint. Every other kills the nodes outright."""
    flags = ["--env_name=CartPole-v1", "--total_steps=1000000000", "--target_reward=1e9", *flags]
    rng, successes = random.Random(args.seed), 0
    for trial in range(args.trials):
        with contextlib.ExitStack() as stack:
            job = Job(stack, network, folder, 1, [], flags)
            if preempt(job, signal.SIGKILL if trial % 2 else signal.SIGTERM, rng):
                successes += 1
            else:
                print(job.log.read_text())
        for host in network:
            if host.records():
                host.xparl("stop")  # clears what killed nodes leave
    print(f"{successes} of {args.trials} runs ended with a checkpoint")
    return successes == args.trials


def reading(job, processes):
    steps = job.next_row(actors=2)["sample_steps"]
    cpu_s = sum(read_each(processes, lambda each: sum(each.cpu_times()[:2])).values())
    return steps, time.monotonic(), cpu_s


def encryption(network, folder, args, flags):
    """The two kinds take turns at going first. CPU time is that of all processes on both hosts."""
    speeds, costs = {"--tls": [], "--no_tls": []}, {"--tls": [], "--no_tls": []}
    for turn in range(args.rounds):
        for kind in sorted(speeds, reverse=bool(turn % 2)):
            (place := folder / f"{turn}{kind}").mkdir()
            with contextlib.ExitStack() as stack:
                job = Job(stack, network, place, 2, [kind], flags)
                time.sleep(args.seconds / 5)  # the first updates are slow
                processes = family([*job.nodes, job.training])
                before = reading(job, processes)
                time.sleep(args.seconds)
                after = reading(job, processes)
                job.training.terminate()
                job.training.wait(60)
            steps, wall_s, cpu_s = (b - a for a, b in zip(before, after, strict=True))
            speeds[kind].append(steps / wall_s)
            costs[kind].append(1e6 * cpu_s / steps)
            print(f"{kind:9}{speeds[kind][-1]:8,.0f} steps/s {costs[kind][-1]:8,.0f} CPU us a step")
    for name, figures in [("speed", speeds), ("CPU time a step", costs)]:
        ratio = statistics.median(figures["--tls"]) / statistics.median(figures["--no_tls"])
        print(f"encrypted over plain, {name}: {ratio:.3f}")
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("what", choices=["preemption", "encryption"])
    parser.add_argument("--trials", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0, help="of the moments of pre-emption")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    args, flags = parser.parse_known_args()
    if reason := hosts.why_unavailable():
        sys.exit(f"Cannot run: {reason}")
    sys.stdout.reconfigure(line_buffering=True)
    measure = preemption if args.what == "preemption" else encryption
    with hosts.network() as network, tempfile.TemporaryDirectory() as folder:
        passed = measure([network.add("first"), network.add("second")], Path(folder), args, flags)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
