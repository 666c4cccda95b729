"""`--preset parl` against the floor: the same work on stock kernels, with no plumbing at all.

For the floor, one single-threaded process per core emulates, infers and trains, all at once.
"""

import argparse
import multiprocessing
import sys
from contextlib import AbstractContextManager
from multiprocessing.connection import wait
from multiprocessing.sharedctypes import Synchronized

from turns import Workload, reporting, speeds, training

from kraal.training import available_cores

ENVS, BATCH = 20, 250


def bare_work(index: int, updates: Synchronized, metrics: str) -> None:
    """Emulate, infer and train on as many steps each, for ever. All processes share `updates`."""
    import numpy as np
    import torch
    from ale_py.vector_env import AtariVectorEnv
    from peers.work import ACTIONS, FEATURES, GAME, MAX_GRAD_NORM, SIDE, report, scaled, trunk
    from torch import nn

    torch.set_num_threads(1)
    envs = AtariVectorEnv(GAME, ENVS, num_threads=1, img_height=SIDE, img_width=SIDE)
    obs, _ = envs.reset(seed=index)
    network = trunk().append(nn.Linear(FEATURES, ACTIONS + 1))
    optimiser = torch.optim.Adam(network.parameters(), 1e-5)
    batch, rng = np.resize(obs, (BATCH, *obs.shape[1:])), np.random.default_rng(index)

    def forward(pictures: np.ndarray) -> torch.Tensor:
        return network(scaled(torch.from_numpy(pictures)))

    played = trained = 0
    while True:
        while played < trained + BATCH:
            obs = envs.step(rng.integers(ACTIONS, size=ENVS))[0]
            with torch.no_grad():
                forward(obs)
            played += ENVS
        optimiser.zero_grad()
        (forward(batch) - 1).square().sum().backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRAD_NORM)
        optimiser.step()
        trained += BATCH
        with updates.get_lock():
            updates.value += 1
            report(metrics, updates.value, updates.value * BATCH)


def on_every_core(metrics: str) -> None:
    """Return if any process fails: the rest would make too low a floor."""
    context = multiprocessing.get_context("spawn")
    updates = context.Value("q")
    workers = [
        context.Process(target=bare_work, args=(index, updates, metrics), daemon=True)
        for index in range(available_cores())
    ]
    for worker in workers:
        worker.start()
    wait([worker.sentinel for worker in workers])


def floor() -> AbstractContextManager[Workload]:
    return reporting(sys.executable, __file__, "--report_to")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=45, help="for each of the two")
    parser.add_argument("--report_to", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.report_to:
        return on_every_core(options.report_to)
    with floor() as first, training("--preset=parl") as second:
        bare, ours = speeds([first, second], options.seconds)
    print(f"floor {bare:.0f} steps/s, --preset parl {ours:.0f} steps/s: {ours / bare:.0%}")


if __name__ == "__main__":
    main()
