"""IMPALA's settings. Edit them here, or give any of them as a flag: `python train.py --help-all`.

These are the values for Atari. Other environments start from Kraal's defaults for their kind, but
a value that you change here holds for every environment. A key that you add becomes a flag too.
"""

from typing import Any

from kraal.recipes.impala import atari_config
from kraal.training import available_cores

ACTORS = min(available_cores(), 4)  # on a bigger machine, Kraal scales the sizes up from here

config: dict[str, Any] = atari_config() | {
    # The run
    "master_address": "auto",
    "framework": "torch",
    "env_name": "PongNoFrameskip-v4",
    "env_dim": 42,
    "total_steps": 1_000_000,
    # Actors
    "actor_num": ACTORS,
    "env_num": 16 // ACTORS,
    "sample_batch_steps": 32,
    # The learner
    "train_batch_size": 128,
    "sample_queue_max_size": 1,
    "params_broadcast_interval": 1,
    "hidden_size": 128,
    "optimizer": "soap",
    "lr": 2.5e-3,  # or [(first update, rate), ...]
    # The loss
    "gamma": 0.99,
    "vf_loss_coeff": 4.0,
    "entropy_bonus": 0.025,
    "clip_rho_threshold": 1.0,
    "clip_pg_rho_threshold": 1.0,
}
