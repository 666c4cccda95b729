"""`--preset parl` against the floor: the same work on stock kernels, with no plumbing at all.

For the floor, one single-threaded process per core emulates, infers and trains, all at once.
"""

import argparse
import multiprocessing
import statistics
import time
from multiprocessing.synchronize import Barrier

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv
from runs import steady_speed
from torch import nn

from kraal.training import available_cores

ENVS, BATCH, ACTIONS = 20, 250, 6


def bare_costs(barrier: Barrier, seconds: float) -> np.ndarray:
    """Return the seconds that one step costs in emulation, in inference and in training."""
    torch.set_num_threads(1)
    envs = AtariVectorEnv("pong", ENVS, num_threads=1, img_height=42, img_width=42)
    obs, _ = envs.reset(seed=0)
    network = nn.Sequential(
        *(nn.Conv2d(4, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 11 * 11, 256), nn.ReLU(), nn.Linear(256, ACTIONS + 1)),
    ).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), 1e-5)
    batch, rng = np.resize(obs, (BATCH, *obs.shape[1:])), np.random.default_rng(0)

    def forward(pictures: np.ndarray) -> torch.Tensor:
        return network(torch.from_numpy(pictures).to(memory_format=torch.channels_last) / 255)

    def cycle() -> np.ndarray:
        spent, rounds = np.zeros(3), BATCH // ENVS
        for _ in range(rounds):
            start = time.perf_counter()
            obs = envs.step(rng.integers(ACTIONS, size=ENVS))[0]
            middle = time.perf_counter()
            with torch.no_grad():
                forward(obs)
            spent[:2] += middle - start, time.perf_counter() - middle
        start = time.perf_counter()
        optimiser.zero_grad()
        (forward(batch) - 1).square().sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 40)
        optimiser.step()
        spent[2] = time.perf_counter() - start
        return spent / (rounds * ENVS, rounds * ENVS, BATCH)

    cycle()
    barrier.wait()
    end, costs = time.monotonic() + seconds, []
    while time.monotonic() < end:
        costs.append(cycle())
    return np.mean(costs, axis=0)


def floor_speed(seconds: float) -> float:
    context, cores = multiprocessing.get_context("spawn"), available_cores()
    with context.Manager() as manager, context.Pool(cores) as pool:
        costs = np.array(pool.starmap(bare_costs, [(manager.Barrier(cores), seconds)] * cores, 1))
    emulation, inference, training = costs.mean(axis=0) * 1e6
    print(f"us a step: emulation {emulation:.0f}, inference {inference:.0f}, update {training:.0f}")
    return float((1 / costs.sum(axis=1)).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ratios = []
    for _ in range(options.rounds):
        floor = floor_speed(options.seconds)
        ours = steady_speed(["--preset=parl"], options.seconds, settle_steps=2000)
        ratios.append(ours / floor)
        print(f"floor {floor:.0f} steps/s, --preset parl {ours:.0f} steps/s: {ratios[-1]:.0%}")
    print(f"median: {statistics.median(ratios):.0%} of the floor")


if __name__ == "__main__":
    main()
