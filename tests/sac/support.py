"""Small SAC runs, and environments with continuous actions: `tests.sac.support:Id`."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from kraal.algorithms.sac import Batch, Sac
from kraal.envs import Spaces
from kraal.recipes.sac import RECIPE, SacSettings
from kraal.store.storage import load_state
from kraal.training import train
from tests.probes import Probe

TINY = {"master_address": "local", "device": "cpu", "hidden_size": 16, "train_batch_size": 16}


def flags(**settings):
    return [f"--{key}={value}" for key, value in settings.items()]


def run(folder, **settings):
    """Train, and return the last checkpoint."""
    train(RECIPE, flags(**TINY | settings, run_dir=folder))
    return newest(folder)


def resume(folder, **settings):
    train(RECIPE, flags(**settings, resume=folder))
    return newest(folder)


def stored_steps(state):
    """Return the columns of the rows of a small replay that are steps, and the rows before them."""
    rows = state["learner"]["experience"]["storage"]["replay"]["rows"]
    steps, obs = rows["previous"] >= 0, rows["obs0"].view(np.float32)
    return {
        "obs": obs[rows["previous"][steps]],
        "next_obs": obs[steps],
        "actions": rows["actions"][steps],
    }


def newest(folder):
    return load_state(max(folder.glob("checkpoints/step-*.safetensors")))


def make_sac(obs_dim=5, act_dim=3, graphs=False, **changes):
    options = {
        "train_batch_size": 16,
        "hidden_size": 12,
        "hidden_layers": 2,
        "gamma": 0.9,
        "tau": 0.3,
        "policy_lr": 0.01,
        "critic_lr": 0.02,
        "policy_update_interval": 1,
        "alpha": 0.5,
        "normalise_obs": False,
        "tune_alpha": True,
        "target_entropy": None,
    }
    settings = SacSettings(**options | changes)
    torch.manual_seed(0)
    policy = RECIPE.policy_network(
        settings, Spaces((obs_dim,), act_dim, *[(1,) * act_dim] * 2), None
    )
    sac = Sac(policy, settings)
    sac.start("cpu", graphs)
    return sac


def update(sac, rows):
    """Take one update at the rates of its settings."""
    discounts = sac.settings.gamma * ~rows["terminated"]
    batch = Batch(**rows, truncated=torch.zeros_like(rows["terminated"]), discounts=discounts)
    return sac.update(batch, sac.settings.policy_lr, sac.settings.critic_lr)


class Lopsided(Probe):
    """Observes the action it was given, whose dimensions have unlike bounds."""

    features = 2

    def __init__(self, high=(1, 30)):
        super().__init__()
        self.action_space = spaces.Box(np.float32([-5, 10]), np.float32(high))
        self.action = [0, 0]

    def observe(self):
        return self.action

    def outcome(self, action):
        self.action = action
        return 0.0, False, False


gymnasium.register("Lopsided-v0", Lopsided)
gymnasium.register("Unbounded-v0", Lopsided, kwargs={"high": (1, np.inf)})
