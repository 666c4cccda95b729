"""Steps a second of `SharedVectorEnv` against Gymnasium's `AsyncVectorEnv`, both as they come.

    python benchmarks/vector_env.py [--envs N] [--seconds S]

The two take short turns with the same random actions, and the mean of the turns counts.
"""

import argparse
import statistics
import time
from contextlib import closing
from functools import partial

import ale_py
import gymnasium
from gymnasium.vector import AsyncVectorEnv
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from kraal.vector import SharedVectorEnv

TURNS = 15

gymnasium.register_envs(ale_py)


def preprocessed_pong():
    return FrameStackObservation(AtariPreprocessing(gymnasium.make("PongNoFrameskip-v4")), 4)


CASES = {
    "CartPole-v1": partial(gymnasium.make, "CartPole-v1"),
    "ALE/Pong-v5, 210x160x3": partial(gymnasium.make, "ALE/Pong-v5"),
    "PongNoFrameskip-v4, preprocessed to 4x84x84": preprocessed_pong,
}


def speed(envs, actions, seconds):
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        envs.step(actions[steps % len(actions)])
        steps += 1
    return steps * envs.num_envs / elapsed


def compare(make, count, seconds):
    with closing(AsyncVectorEnv([make] * count)) as theirs, SharedVectorEnv([make] * count) as ours:
        theirs.action_space.seed(0)
        actions = [theirs.action_space.sample() for _ in range(256)]
        for envs in (ours, theirs):
            envs.reset(seed=0)
        turns = [
            [speed(envs, actions, seconds / TURNS) for envs in (ours, theirs)] for _ in range(TURNS)
        ]
    return [statistics.fmean(speeds) for speeds in zip(*turns, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=3.0, help="for each side of each case")
    options = parser.parse_args()
    print("| Environment | SharedVectorEnv | AsyncVectorEnv | Ratio |\n|---|---|---|---|")
    for name, make in CASES.items():
        ours, theirs = compare(make, options.envs, options.seconds)
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
