"""Steps a second of the path-finding environment, and the cost of starting an episode.

    python benchmarks/pathfinding_env.py

A step is one world's `observe`, `neighbours` and `step`, on 40x40 maps of density 0.3 with
random actions. Each figure is the median of five rounds, in CPU time on one core.
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

from kraal.envs.pathfinding import ACTIONS, Worlds, random_instance

DENSITY = 0.3


def rate(work: Callable[[], None], seconds: float) -> float:
    rounds = []
    for _ in range(5):
        calls, start = 0, time.process_time()
        while (elapsed := time.process_time() - start) < seconds / 5:
            work()
            calls += 1
        rounds.append(calls / elapsed)
    return statistics.median(rounds)


def steps_per_second(count: int, side: int, agents: int, seconds: float) -> float:
    rng = np.random.default_rng(0)
    worlds = Worlds(count, rng)
    for index in range(count):
        worlds.load(index, random_instance(rng, side, side, agents, DENSITY))

    def step() -> None:
        worlds.observe()
        worlds.neighbours()
        worlds.step(rng.integers(ACTIONS, size=count * agents))

    return count * rate(step, seconds)


def reset_ms(side: int, agents: int, seconds: float) -> float:
    rng = np.random.default_rng(0)
    worlds = Worlds(1, rng)
    return 1e3 / rate(
        lambda: worlds.load(0, random_instance(rng, side, side, agents, DENSITY)), seconds
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each figure")
    parser.add_argument("--worlds", type=int, default=32, help="in a batch")
    options = parser.parse_args()
    print(f"| Map | Agents | Steps/s, 1 world | Steps/s, {options.worlds} worlds | Reset, ms |")
    for side, agents in ((10, 1), (40, 8), (40, 64)):
        one, many = (
            steps_per_second(n, side, agents, options.seconds) for n in (1, options.worlds)
        )
        reset = reset_ms(side, agents, options.seconds)
        print(f"| {side}x{side} | {agents} | {one:,.0f} | {many:,.0f} | {reset:.2f} |")


if __name__ == "__main__":
    main()
