"""Steps and time to +18 on Pong, and the memory of all processes, in the default run.

    python benchmarks/pong.py [--seeds 0 1 2] [--minutes M] [flags for train.py]

A run stops at the score, or at its time limit. The first goes on to --memory_steps even if it has
the score by then. The run folders are kept, and beside each its output and its memory samples.
"""

import argparse
import json
import math
import signal
import statistics
import sys
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
from jobs import ROOT, BenchmarkError, Job, Rows, job, scratch

WINDOW = 20  # episodes in a run's score
LOOK_S, MEMORY_S = 0.5, 10.0
SETTLED_STEPS = 100_000
STOP_LIMIT_S = 60.0


@dataclass
class Result:
    seed: int
    steps: int = 0
    seconds: float = 0.0
    score: float | None = None
    steps_to_score: int | None = None
    seconds_to_score: float | None = None
    memory: list[tuple[int, float]] = field(default_factory=list)  # steps, MB
    failure: str | None = None


def memory_mb(processes: list[psutil.Process]) -> float:
    """The sum of their proportional set sizes, which Linux adds up in a few milliseconds each."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def watch(running: Job, rows: Rows, result: Result, score: float, steps: int, limit_s: float):
    """Fill in `result` until the run has both `score` and `steps`, ends, or is out of time."""
    start, sampled_at = time.monotonic(), -math.inf
    while result.seconds < limit_s and not running.ended:
        time.sleep(LOOK_S)
        result.seconds = time.monotonic() - start
        for row in rows.new():
            result.steps, result.score = row["sample_steps"], row["mean_episode_rewards"]
            if not result.steps_to_score and row["episodes"] >= WINDOW and result.score >= score:
                result.steps_to_score, result.seconds_to_score = result.steps, result.seconds
                print(progress(result, score), flush=True)
        done = result.steps_to_score and result.steps >= steps
        if result.steps and (done or result.seconds > sampled_at + MEMORY_S):
            sampled_at = result.seconds
            if megabytes := memory_mb(running.processes()):
                result.memory.append((result.steps, round(megabytes, 1)))
        if done:
            return


def run(seed: int, least_steps: int, options: argparse.Namespace, flags: list[str]) -> Result:
    folder, result = options.out / f"seed-{seed}", Result(seed)
    command = [sys.executable, "train.py", "--log_metrics_interval_s=2", *flags]
    command += ["--target_reward=none"]  # `watch` decides when the run ends
    command += [f"--seed={seed}", f"--run_dir={folder}"]
    with scratch() as temporary, job(command, temporary, folder.with_suffix(".log")) as running:
        try:
            rows = Rows(folder / "metrics.jsonl")
            watch(running, rows, result, options.score, least_steps, 60 * options.minutes)
            if running.ended and running.supervisor.returncode:
                raise running.error("train.py failed")
        except BenchmarkError as error:
            result.failure = str(error)
        finally:  # after Ctrl-C too, the run saves a checkpoint
            folder.with_suffix(".json").write_text(json.dumps(asdict(result)) + "\n")
            try:
                running.stop(STOP_LIMIT_S)
            except BenchmarkError as error:
                result.failure = str(error)
    return result


def clock(seconds: float) -> str:
    return "{} min {:02} s".format(*divmod(round(seconds), 60))


def progress(result: Result, score: float) -> str:
    if result.steps_to_score:
        when = f"{result.steps_to_score:,} steps and {clock(result.seconds_to_score)}"
        return f"Seed {result.seed}: {score:+g} after {when}."
    return f"Seed {result.seed}: did not reach {score:+g}."


def ending(result: Result) -> str:
    score = "no score" if result.score is None else f"{result.score:+.1f}"
    text = f"  It ended with {score} after {result.steps:,} steps and {clock(result.seconds)}."
    if settled := [sample for sample in result.memory if sample[0] >= SETTLED_STEPS]:
        first, last = (
            f"{mb:,.0f} MB at {steps:,} steps" for steps, mb in (settled[0], settled[-1])
        )
        text += f"\n  Memory: {first}, {last}."
    if result.memory:
        text += f"\n  Most memory: {max(mb for _, mb in result.memory):,.0f} MB."
    return f"{text}\n  {result.failure}" if result.failure else text


def medians(results: list[Result], score: float) -> str:
    """A seed that fell short counts as slower than any other."""
    steps = statistics.median(result.steps_to_score or math.inf for result in results)
    seconds = statistics.median(result.seconds_to_score or math.inf for result in results)
    if steps == math.inf:
        return f"There is no median: too few seeds reached {score:+g}."
    return f"Median of {len(results)}: {score:+g} after {steps:,.0f} steps and {clock(seconds)}."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=30, help="the limit for each seed")
    parser.add_argument("--score", type=float, default=18, help=f"over {WINDOW} episodes")
    parser.add_argument("--memory_steps", type=float, default=1e6, help="for the first seed")
    parser.add_argument("--out", type=Path, default=ROOT / time.strftime("runs/pong-%m%d-%H%M%S"))
    options, flags = parser.parse_known_args()
    options.out = options.out.resolve()
    names = [f"seed-{seed}" for seed in options.seeds]
    if len(set(names)) < len(names) or any((options.out / name).exists() for name in names):
        parser.error(f"a seed would run twice in {options.out}. Choose other --seeds or --out")
    options.out.mkdir(parents=True, exist_ok=True)
    print(f"Runs go to {options.out}.", flush=True)

    results = []
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for seed in options.seeds:
        results.append(result := run(seed, 0 if results else options.memory_steps, options, flags))
        if not result.steps_to_score:
            print(progress(result, options.score))
        print(ending(result), flush=True)
    print(medians(results, options.score))
    return any(result.failure for result in results)


if __name__ == "__main__":
    sys.exit(main())
