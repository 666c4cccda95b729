"""This checkout's training speed against that of another checkout, such as a release's.

    git worktree add ../release COMMIT
    python benchmarks/against_release.py ../release [--cases NAME ...] [--rounds N] [--seconds S]

Both run on this interpreter, each with its own defaults. Once both are warm, they take turns of
3 s on the whole machine. A ratio is taken within each round, and the table gives the median.
The three usual cases take about 5 minutes.
"""

import argparse
import statistics
import sys
from pathlib import Path

from jobs import ROOT, BenchmarkError
from turns import TURN_S, speeds, training

TRAIN = ["-m", "kraal", "train"]
PONG = "--env_name=PongNoFrameskip-v4"
CASES = {
    "train.py": ["train.py"],
    "impala": [*TRAIN, "impala", PONG],
    "ppo": [*TRAIN, "ppo", "--env_name=CartPole-v1"],
    "impala-cartpole": [*TRAIN, "impala", "--env_name=CartPole-v1"],
    "ppo-pong": [*TRAIN, "ppo", PONG],
    "sac": [*TRAIN, "sac", "--env_name=Pendulum-v1"],
}
USUAL_CASES = ["train.py", "impala", "ppo"]
FLAGS = ["--master_address=local", "--device=cpu", "--target_reward=none"]


def measure(case: str, other: Path, rounds: int, seconds: float) -> str:
    """Return the case's row of the table."""
    with (
        training(*FLAGS, program=CASES[case], checkout=other) as theirs,
        training(*FLAGS, program=CASES[case], checkout=ROOT) as ours,
    ):
        pairs = [speeds([theirs, ours], seconds) for _ in range(rounds)]
    their_speed, our_speed = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = [new / old for old, new in pairs]
    return (
        f"| {case} | {their_speed:,.0f} | {our_speed:,.0f} | {statistics.median(ratios):.2f} "
        f"| {min(ratios):.2f} to {max(ratios):.2f} |"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="the folder of the other checkout")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=USUAL_CASES)
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=9, help="for each side in each round")
    options = parser.parse_args()
    if not (options.checkout / "src" / "kraal").is_dir():
        parser.error(f"{options.checkout} has no src/kraal. Give a checkout of this project")
    if options.rounds < 1 or options.seconds < TURN_S:
        parser.error(f"ask for at least one round, of at least {TURN_S:g} seconds")
    print("| Case | The other, steps/s | This checkout, steps/s | Ratio | Range |")
    print("|---|---|---|---|---|")
    failed = False
    for case in options.cases:
        try:
            row = measure(case, options.checkout.resolve(), options.rounds, options.seconds)
            print(row, flush=True)
        except BenchmarkError as error:
            print(f"{case} failed. {error}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
