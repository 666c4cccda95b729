"""`--preset parl` against the floor: the same work on stock kernels, with no plumbing at all.

For the floor, one single-threaded process per core emulates, infers and trains, all at once.
"""

import argparse
import multiprocessing
from collections.abc import Iterator, MutableSequence
from contextlib import contextmanager

import numpy as np
import psutil
import torch
from ale_py.vector_env import AtariVectorEnv
from torch import nn
from turns import Workload, speeds, suspended_once_warm, training

from kraal.training import available_cores

ENVS, BATCH, ACTIONS = 20, 250, 6


def bare_work(trained: MutableSequence[int], index: int) -> None:
    """Emulate, infer and train on as many steps each, for ever, counting in `trained[index]`."""
    torch.set_num_threads(1)
    envs = AtariVectorEnv("pong", ENVS, num_threads=1, img_height=42, img_width=42)
    obs, _ = envs.reset(seed=index)
    network = nn.Sequential(
        *(nn.Conv2d(4, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 11 * 11, 256), nn.ReLU(), nn.Linear(256, ACTIONS + 1)),
    ).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(network.parameters(), 1e-5)
    batch, rng = np.resize(obs, (BATCH, *obs.shape[1:])), np.random.default_rng(index)

    def forward(pictures: np.ndarray) -> torch.Tensor:
        return network(torch.from_numpy(pictures).to(memory_format=torch.channels_last) / 255)

    played = 0
    while True:
        while played < trained[index] + BATCH:
            obs = envs.step(rng.integers(ACTIONS, size=ENVS))[0]
            with torch.no_grad():
                forward(obs)
            played += ENVS
        optimiser.zero_grad()
        (forward(batch) - 1).square().sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 40)
        optimiser.step()
        trained[index] += BATCH


@contextmanager
def floor() -> Iterator[Workload]:
    context, cores = multiprocessing.get_context("spawn"), available_cores()
    trained = context.RawArray("q", cores)
    workers = [context.Process(target=bare_work, args=(trained, i)) for i in range(cores)]
    for worker in workers:
        worker.start()
    try:
        processes = [psutil.Process(worker.pid) for worker in workers]
        with suspended_once_warm(processes, lambda: sum(trained), 4 * BATCH * cores) as workload:
            yield workload
    finally:
        for worker in workers:
            worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45, help="for each of the two")
    seconds = parser.parse_args().seconds
    with floor() as first, training("--preset=parl") as second:
        bare, ours = speeds([first, second], seconds)
    print(f"floor {bare:.0f} steps/s, --preset parl {ours:.0f} steps/s: {ours / bare:.0%}")


if __name__ == "__main__":
    main()
