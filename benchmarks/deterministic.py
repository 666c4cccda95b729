"""What `--deterministic` costs, as a share of the normal speed. Other flags go to train.py."""

import argparse
import statistics

from runs import steady_speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    options, flags = parser.parse_known_args()
    flags = ["--warmup_steps=0", "--total_steps=1e9", *flags]
    ratios = []
    for _ in range(options.rounds):
        normal, fixed = (
            steady_speed([*flags, f"--deterministic={mode}"], options.seconds, settle_steps=1000)
            for mode in (False, True)
        )
        ratios.append(fixed / normal)
        print(f"normal {normal:.0f} steps/s, deterministic {fixed:.0f} steps/s: {ratios[-1]:.0%}")
    print(f"median: {statistics.median(ratios):.0%} of the normal speed")


if __name__ == "__main__":
    main()
