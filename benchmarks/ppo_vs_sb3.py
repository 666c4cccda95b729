"""Kraal's PPO against Stable-Baselines3's, both with Kraal's defaults, but on Adam and tanh.

    pip install stable-baselines3
    python benchmarks/ppo_vs_sb3.py [ENV=STEPS ...]

Each time runs from starting the environments to having saved the model, and leaves out this
process's imports. Stable-Baselines3 runs with each of its vector environments; the faster counts.
"""

import argparse
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from sb3_race import ON_THIS_CPU, as_flags, print_header, race, run_kraal
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize
from torch import nn

from kraal.recipes.ppo import RECIPE
from kraal.training.resolve import resolve

CASES = ["CartPole-v1=40960", "HalfCheetah-v5=20480", "PongNoFrameskip-v4=24576"]
SAME_WORK = {"optimizer": "adam", "dense_layer_norm": False}


class SameTrunk(BaseFeaturesExtractor):
    """The layers of Kraal's default network for 42x42 pictures."""

    def __init__(self, space, width):
        super().__init__(space, width)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 2), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(32 * 11 * 11, width), nn.LayerNorm(width), nn.ReLU()),
        )

    def forward(self, obs):
        return self.layers(obs)


def run_sb3(settings, pixels, vec_env_cls):
    width = settings.hidden_size
    common = {"n_envs": settings.actor_num * settings.env_num, "vec_env_cls": vec_env_cls}
    if vec_env_cls is SubprocVecEnv:  # by default, each of its workers would import PyTorch
        common["vec_env_kwargs"] = {"start_method": "fork"}
    if pixels:  # it is spared the normaliser of pictures, which Kraal runs
        size = {"screen_size": settings.env_dim}
        envs = VecFrameStack(make_atari_env(settings.env_name, wrapper_kwargs=size, **common), 4)
        layers = {
            "features_extractor_class": SameTrunk,
            "features_extractor_kwargs": {"width": width},
            "net_arch": [],
        }
    else:
        envs = VecNormalize(make_vec_env(settings.env_name, **common), gamma=settings.gamma)
        layers = {"net_arch": [width, width]}
    with closing(envs), tempfile.TemporaryDirectory() as folder:
        model = PPO(
            "MlpPolicy",
            envs,
            learning_rate=settings.lr,
            n_steps=settings.sample_batch_steps,
            batch_size=settings.train_batch_size,
            n_epochs=settings.epochs,
            gamma=settings.gamma,
            gae_lambda=settings.gae_lambda,
            clip_range=settings.clip_ratio,
            clip_range_vf=settings.clip_ratio if settings.clip_value else None,
            ent_coef=settings.entropy_bonus,
            vf_coef=settings.vf_loss_coeff / 2,  # it does not halve the squared error
            max_grad_norm=settings.max_grad_norm,
            policy_kwargs=layers,
            seed=settings.seed,
            device="cpu",
        )
        model.learn(settings.total_steps).save(Path(folder, "model"))


def compare(env_name, steps):
    run = {"env_name": env_name, "total_steps": steps, "target_reward": None}
    flags = as_flags(run | SAME_WORK | ON_THIS_CPU)
    settings, spaces, *_ = resolve(RECIPE, flags)
    torch.set_num_threads(settings.learner_threads)
    race(
        [env_name, f"{int(steps):,}"],
        partial(run_kraal, RECIPE, settings),
        partial(run_sb3, settings, spaces.pixels, DummyVecEnv),
        partial(run_sb3, settings, spaces.pixels, SubprocVecEnv),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=CASES, metavar="ENV=STEPS")
    cases = parser.parse_args().cases
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()  # its first use imports a lot
    print_header("Environment", "Steps", "Kraal", "SB3, DummyVecEnv", "SB3, SubprocVecEnv")
    for case in cases:
        compare(*case.split("="))


if __name__ == "__main__":
    main()
