"""The floor: `--preset parl`'s work on stock kernels, with no plumbing at all, for ever.

One single-threaded process per core emulates, infers and trains, all at once.
"""

import multiprocessing
import sys
from multiprocessing.connection import wait
from multiprocessing.sharedctypes import Synchronized

ENVS, BATCH = 20, 250


def bare_work(index: int, updates: Synchronized, metrics: str) -> None:
    """Emulate, infer and train on as many steps each, for ever. All processes share `updates`."""
    import numpy as np
    import torch
    from ale_py.vector_env import AtariVectorEnv
    from torch import nn
    from work import ACTIONS, FEATURES, GAME, MAX_GRAD_NORM, SIDE, report, scaled, trunk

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


def on_every_core(cores: int, metrics: str) -> None:
    """Return if any process fails: the rest would make too low a floor."""
    context = multiprocessing.get_context("spawn")
    updates = context.Value("q")
    workers = [
        context.Process(target=bare_work, args=(index, updates, metrics), daemon=True)
        for index in range(cores)
    ]
    for worker in workers:
        worker.start()
    wait([worker.sentinel for worker in workers])


if __name__ == "__main__":
    on_every_core(cores=int(sys.argv[1]), metrics=sys.argv[2])
