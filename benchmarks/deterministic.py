"""What `--deterministic` costs, as a share of the normal speed. Other flags go to train.py."""

import argparse

from turns import speeds, training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45, help="for each of the two")
    options, flags = parser.parse_known_args()
    flags = ["--learning_starts=0", *flags]
    with training(*flags) as first, training(*flags, "--deterministic") as second:
        normal, fixed = speeds([first, second], options.seconds)
    print(f"normal {normal:.0f} steps/s, deterministic {fixed:.0f} steps/s: {fixed / normal:.0%}")


if __name__ == "__main__":
    main()
