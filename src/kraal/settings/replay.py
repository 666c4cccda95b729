"""The settings of the recipes that learn from a replay."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from kraal._cores import available_memory
from kraal._names import is_own_encoder
from kraal._types import Config
from kraal.envs import STACKED_FRAMES, Spaces
from kraal.envs._spaces import PICTURES
from kraal.settings.groups import AlgorithmSettings, EpisodeSettings
from kraal.settings.run import Problem

REPLAY_BYTES = 4 * 10**9  # by default, large observations get fewer rows than a million
ROW_BYTES = 30  # a reward, flags and links


class ReplaySettings(EpisodeSettings, AlgorithmSettings):
    COMMON: ClassVar[frozenset[str]] = frozenset(
        {"gamma", "lr", "hidden_size", "encoder", "updates_per_step", "learning_starts"}
    )

    sample_batch_steps: int = Field(50, ge=1, le=1_000_000)
    """Steps that each environment takes in a rollout."""
    learning_starts: int = Field(1_000, ge=0)
    """Steps before the first update. Their actions are random, unless init_from is set."""
    replay_size: int = Field(1_000_000, ge=1)
    """Observations kept for replay: one for each step, and one for each episode's start."""
    updates_per_step: float = Field(1.0, gt=0, le=100)
    """Updates for each step after the warm-up. It may be a fraction."""
    train_batch_size: int = Field(256, ge=1, le=1_000_000)
    """Transitions in an update."""
    n_step: int = Field(1, ge=1, le=1000)
    """Rewards that a target adds up, before it trusts a value."""
    gamma: float = Field(0.99, ge=0, le=1)
    """Discount."""
    tau: float = Field(0.005, gt=0, le=1)
    """How far the target network moves towards the trained one in each update."""
    her: bool = False
    """Hindsight replay. By default it is on if the environment has goals and compute_reward."""
    hidden_size: int = Field(128, ge=1, le=16_384)
    """Width of the networks' dense layers."""
    normalise_obs: bool = True
    """Standardise observations by their running mean and variance."""
    scale_rewards: bool = True
    """Divide rewards by the deviation of the running discounted return."""

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        if is_own_encoder(chosen.get("encoder")):  # it gets the environment's own values
            defaults = defaults | {"normalise_obs": False}
        return super().fit_defaults(defaults, chosen)

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        if self.train_batch_size > self.replay_size:
            yield Problem(
                ("train_batch_size", "replay_size"),
                "replay would hold less than one batch. Raise replay_size",
            )
        if self.her and spaces is not None and not spaces.goals:
            yield Problem(
                ("her",),
                "that needs a Gymnasium environment with compute_reward, whose observation is a "
                "Dict with an achieved_goal and a desired_goal of one shape. Leave it out",
            )


def row_bytes(spaces: Spaces, frames: int = 1) -> int:
    """The size of a replay's row, if it keeps one in `frames` of each stack of pictures."""
    stacks = sum(part.nbytes for part in spaces.layout if part.kind in PICTURES)
    others = sum(part.nbytes for part in spaces.layout) - stacks
    return stacks // frames + others + spaces.action_type.itemsize + ROW_BYTES


def replay_defaults(spaces: Spaces) -> dict[str, Any]:
    room = min(REPLAY_BYTES, available_memory() // 3)
    stacked = spaces.atari or any(part.kind == "picture" for part in spaces.layout)
    row = row_bytes(spaces, STACKED_FRAMES if stacked and not spaces.raw else 1)
    values: dict[str, Any] = {"replay_size": max(1_000, min(1_000_000, room // row))}
    if spaces.goals:  # goals are near, and a long horizon only slows their values down
        values |= {"her": True, "gamma": 0.95}
    return values
