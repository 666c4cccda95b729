"""Time `import parl` in fresh interpreters, beside the libraries that it leaves unloaded."""

import argparse
import statistics
import subprocess
import sys

STATEMENTS = [
    "import parl",
    "from parl import connect, remote_class",
    "import numpy",
    "import torch",
]
TARGET_S = 0.3


def seconds(statement: str) -> float:
    program = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    medians = {s: statistics.median(seconds(s) for _ in range(repeats)) for s in STATEMENTS}
    for statement, median in medians.items():
        share = median / medians["import torch"]
        print(f"{statement:40} {1000 * median:7.1f} ms  {share:6.1%} of import torch")
    return int(medians["import parl"] >= TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
