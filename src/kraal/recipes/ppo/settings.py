"""PPO's settings, and their defaults for each kind of environment."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from kraal._cores import available_cores
from kraal._types import Config
from kraal.envs import Spaces
from kraal.models.convolutions import Design
from kraal.settings.games import game_defaults
from kraal.settings.groups import PolicyGradientSettings
from kraal.settings.run import Problem

MANY_ROWS = 64  # in one copy of the environment
THREADED_BATCH = 2048  # steps; a smaller update of a dense network gains nothing from threads


class PpoSettings(PolicyGradientSettings):
    COMMON: ClassVar[frozenset[str]] = frozenset({"sample_batch_steps", "epochs"})

    sample_batch_steps: int = Field(64, ge=1)
    """Steps that each environment takes in a rollout."""
    network: Literal["fast", "nature"] = "fast"
    """For pictures: fast (two small convolutions) or nature (three, meant for 84x84)."""
    clip_value: bool = False
    """Clip each value's change to clip_ratio too."""

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        if {**defaults, **chosen}.get("train_batch_size", 0) >= THREADED_BATCH:
            defaults = defaults | {"learner_threads": min(4, available_cores())}
        return super().fit_defaults(defaults, chosen)

    @property
    def convolutions(self) -> tuple[Design, bool]:
        return self.network, self.network != "nature"

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        keys = ("actor_num", "env_num", "sample_batch_steps")
        steps = (
            self.actor_num * self.env_num * self.sample_batch_steps * (spaces.rows if spaces else 1)
        )
        if steps == 1:
            yield Problem(keys, "a rollout of one step has no advantages to compare. Raise one")
        if self.clip_ratio is None:
            yield Problem(("clip_ratio",), "PPO always clips. Give a number, such as 0.2")


def _spread(rows: int, most_actors: int, spaces: Spaces | None = None) -> dict[str, int]:
    """Divide a fixed number of rows, so that a rollout has one size on every machine."""
    copies = max(1, rows // (spaces.rows if spaces else 1))
    actors = 1 << (min(most_actors, available_cores(), copies).bit_length() - 1)
    return {"actor_num": actors, "env_num": copies // actors}


def defaults(spaces: Spaces | None) -> Config:
    values = _for_kind(spaces)
    if spaces is None or spaces.game is None:
        return (
            values if spaces is None or spaces.pixels else values | many_rows(spaces.rows, values)
        )
    agents = len(spaces.game.agents)
    rows = 64 if spaces.game.opposed and not spaces.pixels else 16
    return values | _spread(max(1, rows // agents), most_actors=8) | game_defaults(spaces.game)


def many_rows(rows: int, usual: Config) -> dict[str, Any]:
    """Hundreds of rows give many steps for little, so each gets less work, in larger updates."""
    if rows < MANY_ROWS:
        return {}
    steps = max(16, 2048 // rows)
    total = usual.get("total_steps", 1_000_000) * min(rows, 1024) // 64
    return {
        "sample_batch_steps": steps,
        "train_batch_size": min(4096, rows * steps // 4),
        "epochs": 2 if rows < 4 * MANY_ROWS else 1,
        "lr": 3e-3,
        "total_steps": total,
        "lr_decay_steps": total,
    }


# Dense networks this small gain nothing from a GPU, so only pictures look for one.
_VECTORS: dict[str, Any] = {"device": "cpu", "epochs": 3, "lr": 4e-3}


def _for_kind(spaces: Spaces | None) -> dict[str, Any]:
    if spaces is not None and spaces.pixels:
        return _spread(16, 8, spaces) | {
            "total_steps": 2_000_000,
            "learner_threads": min(4, available_cores()),
            "sample_batch_steps": 32,
            "epochs": 2,
            "train_batch_size": 128,
            "scale_rewards": not spaces.atari,  # there they are clipped
            "normalise_steps": 200_000,
            "hidden_size": 256,
            "dense_layer_norm": False,
            "gamma": 0.99,
            "fit_gamma": not spaces.atari,
            "gae_lambda": 0.9,
            "clip_value": True,
            "vf_loss_coeff": 4.0 if spaces.atari else 0.5,  # clipped rewards give small errors
            "entropy_bonus": 0.01,
            "lr": 6e-4,
            "lr_decay_steps": 2_000_000,
            "optimizer": "adam",
            "soap_beta2": 0.999,
        }
    if spaces is not None and spaces.continuous:  # such tasks pay at every step, not at a goal
        own = {"gamma": 0.99, "gae_lambda": 0.9, "entropy_bonus": 0.0}
        return _spread(16, 4, spaces) | _VECTORS | own
    return _spread(16, 2, spaces) | _VECTORS | {"total_steps": 300_000}


PRESETS: dict[str, Config] = {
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
