"""SAC's settings. The defaults suit a small CPU."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from kraal._types import Config
from kraal.envs import Spaces
from kraal.settings.code import Code, code_or, schedule
from kraal.settings.groups import Scheduled
from kraal.settings.replay import ReplaySettings, replay_defaults
from kraal.settings.run import Problem


class SacSettings(ReplaySettings):
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"policy_lr", "critic_lr"})
    COMMON: ClassVar[frozenset[str]] = frozenset()

    eps_greedy: float = Field(0.0, ge=0, le=1)
    """Chance of a uniformly random action on each step after the warm-up."""
    policy_update_interval: int = Field(2, ge=1)
    """The critics learn in every update, the policy and temperature once in this many."""
    hidden_layers: int = Field(2, ge=1, le=64)
    """Hidden layers in the policy and in each critic."""
    critic_size: int | None = Field(None, ge=1, le=16_384)
    """Width of each critic, if it is to differ from hidden_size."""
    batch_norm: bool = False
    """Renormalise the critics' layers over each batch, in place of target critics: CrossQ."""
    precision: Literal["auto", "bfloat16", "float32"] = "float32"
    """Of the critics' hidden layers. auto: bfloat16 where the hardware has it."""
    optimizer: Annotated[Literal["adam", "soap"] | Code, code_or("adam", "soap")] = "adam"
    """For the policy and the critics: adam, soap, or one like torch.optim:AdamW."""
    adam_beta1: float = Field(0.9, ge=0, lt=1)
    """Adam's momentum, for the policy and the critics."""
    lr: Annotated[Scheduled | None, schedule(positive=True, optional=True)] = Field(
        None, exclude=True
    )
    """Both rates: a number, [(first update, rate), ...], or a function of the share done."""
    policy_lr: Annotated[Scheduled, schedule(positive=True)] = 1e-3
    """The learning rate for the policy."""
    critic_lr: Annotated[Scheduled, schedule(positive=True)] = 1e-3
    """The learning rate for the critics and the temperature."""

    alpha: float = Field(0.2, ge=0)
    """The temperature, which weighs entropy against reward. If it is tuned, its first value."""
    tune_alpha: bool = True
    """Adjust the temperature until the policy has target_entropy."""
    target_entropy: float | None = None
    """In nats, for actions scaled to [-1, 1]. none: minus the number of action dimensions."""

    @classmethod
    def expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = super().expand(values)
        rate = values.pop("lr", None)
        return values if rate is None else {"policy_lr": rate, "critic_lr": rate} | values

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        """A temperature that the user fixes is meant in the units of the environment's rewards."""
        if chosen.get("tune_alpha") is False:
            defaults = defaults | {"scale_rewards": False}
        return super().fit_defaults(defaults, chosen)

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        if self.tune_alpha and self.alpha == 0:
            yield Problem(
                ("alpha", "tune_alpha"),
                "tuning scales the temperature, so it cannot start at 0. "
                "Raise alpha, or set tune_alpha to False",
            )
        if spaces is not None and spaces.continuous:
            yield from self._problems_with(spaces)

    def _problems_with(self, spaces: Spaces) -> Iterator[Problem]:
        if not np.isfinite(np.array([spaces.action_low, spaces.action_high])).all():
            yield Problem(
                ("env_name",),
                "its actions are unbounded, and sac squashes them into their bounds. "
                "Give its Box finite bounds, or use kraal train ppo",
            )
        most = spaces.act_dim * np.log(2)
        if self.tune_alpha and self.target_entropy is not None and self.target_entropy >= most:
            yield Problem(
                ("target_entropy",),
                f"uniform actions have {most:.2f}, so the temperature would rise without end. "
                "Use less",
            )


def defaults(spaces: Spaces | None) -> Config:
    """Over those that all recipes share. One environment keeps up with any learner on a CPU."""
    values = {"env_name": "Pendulum-v1", "env_num": 1, "total_steps": 100_000}
    if spaces is not None:
        values |= replay_defaults(spaces)
    if spaces is not None and spaces.pixels:
        values["train_batch_size"] = 64
    elif spaces is not None and spaces.goals:  # values must be exact near any goal
        values |= {"tau": 0.05, "optimizer": "soap", "hidden_layers": 3}
    return values


PRESETS: dict[str, Config] = {
    # Stable-Baselines3's defaults.
    "sb3": {
        "learning_starts": 100,
        "policy_update_interval": 1,
        "hidden_size": 256,
        "policy_lr": 3e-4,
        "critic_lr": 3e-4,
        "alpha": 1.0,
        "normalise_obs": False,
        "scale_rewards": False,
        "precision": "float32",
    },
    # For the best score from few steps, at a cost that a CPU can bear.
    "few-steps": {"batch_norm": True, "optimizer": "soap", "policy_update_interval": 3},
    # CrossQ, with critics that a CPU can afford. The paper's are 2,048 wide.
    "crossq": {
        "batch_norm": True,
        "critic_size": 256,
        "policy_update_interval": 3,
        "adam_beta1": 0.5,
        "precision": "auto",
    },
}
