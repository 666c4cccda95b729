"""Kraal's PPO and SAC against Stable-Baselines3's, on the same work.

    pip install stable-baselines3
    python benchmarks/against_sb3.py [--ppo_steps N] [--sac_steps N]

Stable-Baselines3 gets the settings that Kraal's run recorded. A time runs from starting the
environments to having saved the model, and leaves out this process's imports. For PPO,
Stable-Baselines3 runs with each of its vector environments, and the faster counts.
"""

import argparse
import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path

import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import kraal

HERE = {"device": "cpu", "master_address": "local", "target_reward": None}
SAME_WORK = {
    "ppo": {"env_name": "CartPole-v1", "optimizer": "adam", "dense_layer_norm": False},
    "sac": {"env_name": "Pendulum-v1", "preset": "sb3"},
}
WARM_UP_STEPS = 200


def sb3_ppo(vec_env_cls: type, config: dict, folder: Path) -> None:
    envs = make_vec_env(
        config["env_name"],
        n_envs=config["actor_num"] * config["env_num"],
        vec_env_cls=vec_env_cls,
        # Unless they are forked, its workers each import PyTorch.
        vec_env_kwargs={"start_method": "fork"} if vec_env_cls is SubprocVecEnv else None,
    )
    with closing(VecNormalize(envs, gamma=config["gamma"])) as normalised:
        model = PPO(
            "MlpPolicy",
            normalised,
            learning_rate=config["lr"],
            n_steps=config["sample_batch_steps"],
            batch_size=config["train_batch_size"],
            n_epochs=config["epochs"],
            gamma=config["gamma"],
            gae_lambda=config["gae_lambda"],
            clip_range=config["clip_ratio"],
            clip_range_vf=config["clip_ratio"] if config["clip_value"] else None,
            ent_coef=config["entropy_bonus"],
            vf_coef=config["vf_loss_coeff"] / 2,  # it does not halve the squared error
            max_grad_norm=config["max_grad_norm"],
            policy_kwargs={"net_arch": [config["hidden_size"]] * 2},
            seed=config["seed"],
            device="cpu",
        )
        model.learn(config["total_steps"]).save(folder / "model")


def sb3_sac(config: dict, folder: Path) -> None:
    """Its own defaults are Kraal's preset."""
    model = SAC("MlpPolicy", config["env_name"], seed=config["seed"], device="cpu")
    model.learn(config["total_steps"]).save(folder / "model")


PEERS = {"ppo": [partial(sb3_ppo, DummyVecEnv), partial(sb3_ppo, SubprocVecEnv)], "sac": [sb3_sac]}


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        run()
    return time.perf_counter() - start


def race(recipe: str, steps: int) -> tuple[float, float]:
    """Return Kraal's time and Stable-Baselines3's."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = SAME_WORK[recipe] | HERE | {"total_steps": steps, "run_dir": folder}
        ours = seconds(partial(kraal.train, recipe, **settings))
        config = json.loads((folder / "config.json").read_text())["config"]
        torch.set_num_threads(config["learner_threads"])
        return ours, min(seconds(partial(peer, config, folder)) for peer in PEERS[recipe])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ppo_steps", type=int, default=40_960)
    parser.add_argument("--sac_steps", type=int, default=900, help="the first 100 make no update")
    options = parser.parse_args()
    print("| Recipe | Steps | Kraal | Stable-Baselines3 | Ratio |")
    print("|---|---|---|---|---|")
    for recipe, steps in (("ppo", options.ppo_steps), ("sac", options.sac_steps)):
        race(recipe, WARM_UP_STEPS)  # each side imports more when it is first used
        ours, theirs = race(recipe, steps)
        print(f"| {recipe} | {steps:,} | {ours:.1f} s | {theirs:.1f} s | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
