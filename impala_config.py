"""IMPALA's settings. Edit them here, or give any key as a flag: `python train.py --help`."""

from typing import Any

from kraal.envs import Spaces
from kraal.training import available_cores

CORES = available_cores()
ACTORS = min(CORES, 4)  # one on every core, since the learner needs only part of one
REPLAY_BYTES = 200_000_000  # large observations get a shorter replay

config: dict[str, Any] = {
    # The run
    "master_address": "auto",
    "env_name": "PongNoFrameskip-v4",
    "env_dim": 42,
    "encoding": 2,
    "total_steps": 1_000_000,
    "framework": "torch",
    "log_metrics_interval_s": 10,
    # The machine. Above 4 cores, actor_num, env_num, learner_threads, train_batch_size and
    # lr_scheduler are scaled up from their values here. With "cores": None, they are not.
    "cores": CORES,
    "inference": "actors",
    "learner_num": 1,
    "precision": "auto",
    # Acting
    "actor_num": ACTORS,
    "env_num": max(4, 16 // ACTORS),
    "sample_batch_steps": 32,
    "sample_queue_max_size": 1,
    "params_broadcast_interval": 1,
    "get_remote_metrics_interval": 1,
    "pack_frames": None,
    "onnx_inference": True,
    # The network
    "normalise_obs": True,
    "small_convolutions": True,
    "hidden_size": 128,
    "dense_layer_norm": True,
    "initial_std": None,
    "lstm": False,
    "lstm_last_action": True,
    "lstm_last_reward": True,
    "learning_starts": 1_000,
    "normalise_steps": None,
    # The loss
    "gamma": 0.99,
    "fit_gamma": False,
    "scale_rewards": False,  # Atari's are clipped
    "gae_lambda": 0.93,
    "clip_rho_threshold": 1.0,
    "clip_pg_rho_threshold": 1.0,
    "clip_ratio": 0.2,
    "standardise_advantages": True,
    "advantage_decay": 0.99,
    "mean_losses": True,
    "vf_loss_coeff": 4.0,  # value errors are small beside standardised advantages
    "entropy_coeff_scheduler": [(0, -0.025)],  # high, or a policy settles on its first trick
    "entropy_decay_steps": 500_000,
    # The update
    "train_batch_size": 128,
    "epochs": 1,
    "replay_size": 25_000,
    "learner_threads": 1,
    "lr_scheduler": [(0, 2.5e-3)],
    "lr_decay_steps": 1_000_000,
    "optimizer": "soap",
    "optimizer_epsilon": 1e-5,
    "soap_beta2": 0.99,
    "weight_decay": 0.1,
    "max_grad_norm": 0.5,
}

# These take over for any environment but an Atari game,
general_config: dict[str, Any] = {"fit_gamma": True, "scale_rewards": True, "vf_loss_coeff": 0.5}

# and these when observations are vectors and not pictures.
vector_config: dict[str, Any] = general_config | {
    "total_steps": 300_000,
    "cores": None,  # their steps are cheap, and two actors keep the learner busy
    "actor_num": min(2, CORES),
    "env_num": 8,
    "onnx_inference": False,
    "hidden_size": 64,
    "learning_starts": 0,
    "gamma": 0.995,
    "gae_lambda": 0.95,
    "entropy_coeff_scheduler": [(0, -0.002)],
    "entropy_decay_steps": None,
    "train_batch_size": 256,
    "epochs": 4,
    "replay_size": 0,
    "learner_threads": 1,
    "lr_scheduler": [(0, 3e-3)],
    "lr_decay_steps": 300_000,
    "weight_decay": 0.0,
}


def defaults_for(spaces: Spaces | None) -> dict[str, Any]:
    if spaces is None or spaces.atari:
        return config
    values = config | (general_config if spaces.pixels else vector_config)
    if spaces.continuous:  # such tasks tend to pay at every step, and others for reaching a goal
        values["gamma"] = config["gamma"]
    obs_bytes = sum(part.nbytes for part in spaces.layout)
    values["replay_size"] = min(values["replay_size"], REPLAY_BYTES // obs_bytes)
    return values | {"env_num": max(1, values["env_num"] // spaces.rows)}


PARL_ACTORS = CORES if CORES <= 4 else min(32, CORES - CORES // 3)

presets: dict[str, dict[str, Any]] = {
    # PARL's published Pong workload, which is IMPALA as in the paper.
    "parl": {
        "total_steps": 10_000_000,
        "cores": None,
        "actor_num": PARL_ACTORS,
        "env_num": max(5, 20 // PARL_ACTORS),
        "sample_batch_steps": 50,
        "sample_queue_max_size": 8,
        "params_broadcast_interval": 5,
        "get_remote_metrics_interval": 10,
        "normalise_obs": False,
        "small_convolutions": False,
        "hidden_size": 256,
        "dense_layer_norm": False,
        "learning_starts": 0,
        "scale_rewards": False,
        "gamma": 0.99,
        "fit_gamma": False,
        "gae_lambda": 1.0,
        "clip_ratio": None,
        "standardise_advantages": False,
        "mean_losses": False,
        "vf_loss_coeff": 0.5,
        "entropy_coeff_scheduler": [(0, -0.01)],
        "entropy_decay_steps": None,
        "train_batch_size": 1000,
        "epochs": 1,
        "replay_size": 0,
        "learner_threads": max(1, CORES // 3),
        "lr_scheduler": [(0, 1e-3), (20_000, 5e-4), (40_000, 1e-4)],
        "lr_decay_steps": None,
        "optimizer": "adam",
        "optimizer_epsilon": 1e-8,
        "weight_decay": 0.0,
        "max_grad_norm": 40.0,
    },
}
