"""DQN's settings, and their defaults for each kind of environment."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import Field

from kraal._names import is_own_encoder
from kraal._types import Config
from kraal.envs import Spaces
from kraal.envs._spaces import PICTURES
from kraal.settings.groups import OptimiserSettings
from kraal.settings.replay import ReplaySettings, replay_defaults
from kraal.settings.run import Problem

MOST_OUTPUTS = 2048  # many actions get fewer quantiles
PIXELS_PER_SHIFT = 40  # in a smaller picture, one pixel may be all that tells two states apart


class DqnSettings(ReplaySettings, OptimiserSettings):
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"eps_greedy"})
    COMMON: ClassVar[frozenset[str]] = frozenset({"eps_greedy"})

    eps_greedy: float = Field(0.05, ge=0, le=1)
    """The lasting share of random actions. Further actors have greater ones, up to 0.4."""
    eps_decay_steps: int = Field(5_000, ge=1)
    """After the warm-up, the share of random actions falls to that over this many steps."""
    first_n_step: int = Field(3, ge=1, le=1000)
    """n_step starts at this, and shortens over the first 10,000 updates. n_step if you set that."""
    first_gamma: float | None = Field(None, ge=0, lt=1)
    """The discount goes from this to gamma over 100,000 updates. none if you set gamma."""
    double_q: bool = True
    """The trained network picks the next action, not the slow copy. That takes one more pass."""
    random_shift: int = Field(0, ge=0, le=64)
    """Pictures that are learnt from move by up to this many pixels. 0 with your own encoder."""
    quantiles: int = Field(16, ge=1, le=256)
    """Quantiles of the return that the network learns for each action, beside its mean."""
    priority_alpha: float = Field(0.5, ge=0, le=1)
    """A step is drawn in proportion to its error to this power. 0: all are as likely."""

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        if "n_step" in chosen:
            defaults = defaults | {"first_n_step": chosen["n_step"]}
        if "gamma" in chosen:
            defaults = defaults | {"first_gamma": None}
        if is_own_encoder(chosen.get("encoder")):
            defaults = defaults | {"random_shift": 0}
        return super().fit_defaults(defaults, chosen)

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        if self.critic_obs:
            yield Problem(("critic_obs",), "DQN acts by its values, so it needs all. Leave it out")
        if self.random_shift and is_own_encoder(self.encoder):
            remedy = "your encoder gets pictures as they are. Leave it out, or move them there"
            yield Problem(("random_shift", "encoder"), remedy)
        elif self.random_shift and spaces and not _picture_sides(spaces):
            yield Problem(("random_shift",), "the observation has no picture. Leave it out")


def _picture_sides(spaces: Spaces) -> list[int]:
    return [side for part in spaces.inputs if part.kind in PICTURES for side in part.shape[-2:]]


_EVERY_KIND: dict[str, Any] = {
    "env_num": 1,
    "total_steps": 100_000,
    "sample_batch_steps": 16,
    "learning_starts": 500,
    "train_batch_size": 128,
    "updates_per_step": 0.5,
    "n_step": 3,
    "tau": 0.05,
    "lr": 1e-3,
    "lr_decay_steps": 50_000,
    "optimizer_epsilon": 1e-8,
    "weight_decay": 0.1,
    "max_grad_norm": 10.0,
}
_PICTURES = {
    "env_num": 4,
    "learning_starts": 2_000,
    "eps_decay_steps": 10_000,
    "train_batch_size": 64,
    "eps_greedy": 0.01,
    "updates_per_step": 0.28,
    "double_q": False,
    "first_gamma": 0.97,
    "n_step": 7,
    "first_n_step": 10,
    "tau": 0.03,
    "lr": 2e-3,
    "lr_decay_steps": 100_000,
}


def defaults(spaces: Spaces | None) -> Config:
    if spaces is None:
        return _EVERY_KIND
    values: dict[str, Any] = (
        _EVERY_KIND | replay_defaults(spaces) | (_PICTURES if spaces.pixels else {"device": "cpu"})
    )
    values["env_num"] = max(1, values["env_num"] // spaces.rows)
    values["quantiles"] = max(1, min(16, MOST_OUTPUTS // spaces.act_dim))
    values["random_shift"] = min(_picture_sides(spaces), default=0) // PIXELS_PER_SHIFT
    if spaces.goals:  # steps with other goals have no priorities, and no steps that follow them
        values |= {"priority_alpha": 0.0, "n_step": 1, "first_n_step": 1, "first_gamma": None}
    return values | {"scale_rewards": not spaces.atari}  # there they are clipped
