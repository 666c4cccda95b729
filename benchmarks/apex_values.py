"""Whether each Ape-X network learns one agent's true values, on 8x8 maps of density 0.2.

    python benchmarks/apex_values.py

Both learn from the environment's reward, in one process. It takes about 8 minutes of one core.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from kraal.envs.pathfinding import random_instance, score
from kraal.pathfinding.curriculum import Level
from kraal.pathfinding.settings import PRESETS

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.apex.support import PUBLISHED, QUICK, WORTH, System, values_by_distance

SIDE, DENSITY, CAP = 8, 0.2, 32
DENSE = QUICK | PUBLISHED | {"target_update_interval": 10, "replay_episodes": 300}
# DHC's network made narrow, with settings that need thousands of updates and not its 600,000.
CONV = PRESETS["dhc"] | {"hidden_size": 16, "state_size": 32, "sequence_steps": 4}
CONV |= {
    "burn_in_steps": 0,
    "actor_num": 1,
    "env_num": 32,
    "sample_batch_actions": 200,
    "train_batch_sequences": 32,
}
CONV |= {"optimizer": "soap", "lr": 3e-3, "double_q": True, "target_update_interval": 40}
CONV |= {"epsilon_spread": 2}


def main():
    torch.set_num_threads(1)
    rng = np.random.default_rng(1234)
    maps = [random_instance(rng, SIDE, SIDE, 1, DENSITY) for _ in range(400)]
    print(f"True values at 1, 2 and 3 steps from the goal: {WORTH}")
    for name, settings, updates, each in (("dense", DENSE, 800, 4), ("conv", CONV, 3000, 2)):
        system = System(**settings, density=DENSITY, max_episode_steps=CAP)
        policy = system.train([Level(1, SIDE)], updates, updates_per_rollout=each)
        success = score(policy, maps, max_steps=CAP).success_rate
        values = np.round(values_by_distance(policy, maps), 3)
        print(f"{name}, {updates} updates: success {success:.3f}, values {values}", flush=True)


if __name__ == "__main__":
    main()
