"""PPO's settings, and their defaults for each kind of environment."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from kraal._cores import available_cores
from kraal.envs import Spaces
from kraal.settings.run import Problem, RunSettings


class PpoSettings(RunSettings):
    """The values here suit vector observations with discrete actions."""

    ADJUSTABLE: ClassVar[frozenset[str]] = RunSettings.ADJUSTABLE | {
        "lr",
        "lr_decay_steps",
        "precision",
        "cuda_graphs",
    }

    sample_batch_steps: int = Field(32, ge=1)
    """Steps that each environment takes in a rollout."""
    epochs: int = Field(4, ge=1)
    """Passes over each rollout."""
    train_batch_size: int = Field(256, ge=1, le=10**9)
    """Steps in a minibatch. A rollout is dealt evenly into minibatches of at most this size."""
    precision: Literal["auto", "bfloat16", "float32"] = "float32"
    """Of the learner's trunk. auto: bfloat16 for Kraal's convolutions on a GPU that has it."""
    cuda_graphs: bool = True
    """On a GPU, launch an update's kernels all at once, if the model can be captured."""

    frame_skip: int | None = Field(None, ge=1)
    """Repeat each action this many times. none: 4 for Atari, else 1."""
    max_episode_steps: int | None = Field(None, ge=1)
    """Episodes time out after this many steps. none: the environment's own limit."""
    life_loss_ends: bool | None = None
    """A lost life ends the episode for learning, and the game goes on. none: only for Atari."""
    clip_rewards: bool | None = None
    """Learn from the sign of each step's reward. none: only for Atari."""
    scale_rewards: bool = True
    """Divide rewards by the deviation of the running discounted return."""
    normalise_obs: bool = True
    """Standardise observations by their running mean and variance."""
    normalise_steps: int | None = Field(None, ge=1)
    """Those statistics freeze after this many steps. none: never."""

    network: Literal["fast", "nature"] = "fast"
    """For pictures: fast (two small convolutions) or nature (three, meant for 84x84)."""
    hidden_size: int = Field(64, ge=1)
    """Width of the dense layers and of the LSTM."""
    dense_layer_norm: bool = False
    """Vectors pass through LayerNorm and ReLU after each dense layer, in place of tanh."""
    initial_std: float | None = Field(1.0, ge=1e-3, le=1e3)
    """Continuous actions' noise at the start, in half ranges. none: less for more dimensions."""
    lstm: bool = False
    """Give the policy a memory."""
    lstm_last_action: bool = True
    """Tell the LSTM the previous action."""
    lstm_last_reward: bool = False
    """Tell the LSTM the previous reward."""

    gamma: float = Field(0.99, ge=0, le=1)
    """Discount."""
    fit_gamma: bool = False
    """Lower gamma to suit episodes that time out early. false if you set gamma."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """0 trusts the values after one step, and 1 only at the rollout's end."""
    clip_ratio: float = Field(0.2, gt=0, le=1e38)
    """How far from 1 it pays to move an action's probability ratio."""
    clip_value: bool = True
    """Clip each value's change to clip_ratio too."""
    vf_loss_coeff: float = Field(0.5, ge=0)
    """Weight of half the squared value error."""
    entropy_bonus: float = Field(0.01, ge=0)
    """Weight of the policy's entropy."""

    lr: float = Field(1e-3, ge=0)
    """The learning rate at the start."""
    lr_decay_steps: int | None = Field(300_000, ge=1)
    """It falls linearly to 5% over this many steps, or total_steps if more. none: constant."""
    optimizer: Literal["adam", "soap"] = "adam"
    """adam, or soap, which is Adam on decorrelated gradients: dearer updates that do more."""
    optimizer_epsilon: float = Field(1e-5, gt=0)
    """Added to the optimiser's denominator."""
    soap_beta2: float = Field(0.999, gt=0, lt=1)
    """The share of its mean of squared gradients that soap keeps at each update."""
    max_grad_norm: float = Field(0.5, gt=0)
    """Longer gradients are scaled down to this norm."""

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        keys = ("actor_num", "env_num", "sample_batch_steps")
        steps = (
            self.actor_num * self.env_num * self.sample_batch_steps * (spaces.rows if spaces else 1)
        )
        if steps == 1:
            yield Problem(keys, "a rollout of one step has no advantages to compare. Raise one")


def _spread(rows: int, most_actors: int, spaces: Spaces | None = None) -> dict[str, int]:
    """Divide a fixed number of rows, so that a rollout has one size on every machine."""
    copies = max(1, rows // (spaces.rows if spaces else 1))
    actors = 1 << (min(most_actors, available_cores(), copies).bit_length() - 1)
    return {"actor_num": actors, "env_num": copies // actors, "encoding": 2}


def defaults(spaces: Spaces | None) -> dict[str, Any]:
    """Dense networks this small gain nothing from a GPU, so only pictures look for one."""
    if spaces is not None and spaces.pixels:
        return _spread(16, 8, spaces) | {
            "total_steps": 2_000_000,
            "learner_threads": min(4, available_cores()),
            "epochs": 2,
            "precision": "auto",
            "train_batch_size": 128,
            "scale_rewards": not spaces.atari,  # there they are clipped
            "normalise_steps": 200_000,
            "hidden_size": 256,
            "fit_gamma": not spaces.atari,
            "initial_std": None,
            "gae_lambda": 0.9,
            "vf_loss_coeff": 4.0 if spaces.atari else 0.5,  # clipped rewards give small errors
            "lr": 6e-4,
            "lr_decay_steps": 2_000_000,
        }
    vectors = _spread(16, 2, spaces) | {
        "device": "cpu",
        "total_steps": 300_000,
        "sample_batch_steps": 64,
        "dense_layer_norm": True,
        "initial_std": None,
        "fit_gamma": True,
        "gae_lambda": 0.9,
        "clip_value": False,
        "entropy_bonus": 0.002,
        "lr": 3e-3,
        "optimizer": "soap",
        "soap_beta2": 0.99,
    }
    if spaces is not None and spaces.continuous:
        return vectors | _spread(16, 4, spaces) | {"total_steps": 1_000_000, "entropy_bonus": 0.0}
    # Such tasks tend to pay at a goal. Nearer 1, a policy has too little reason to hurry there.
    return vectors | {"gamma": 0.995, "gae_lambda": 0.95}


PRESETS: dict[str, dict[str, Any]] = {
    # The usual Atari set-up: far more work for each step, and meant for a GPU.
    "nature": _spread(8, most_actors=8)
    | {
        "total_steps": 10_000_000,
        "env_dim": 84,
        "network": "nature",
        "hidden_size": 512,
        "normalise_obs": False,
        "sample_batch_steps": 128,
        "epochs": 4,
        "train_batch_size": 256,
        "gae_lambda": 0.95,
        "clip_ratio": 0.1,
        "vf_loss_coeff": 0.5,
        "lr": 2.5e-4,
        "lr_decay_steps": 10_000_000,
    },
}
