"""IMPALA's settings, and their defaults for each kind of environment."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import Field

from kraal._cores import available_cores
from kraal._types import Config
from kraal.envs import Spaces
from kraal.models.convolutions import Design
from kraal.recipes.impala.scaling import scaled
from kraal.settings.code import Pieces
from kraal.settings.games import game_defaults
from kraal.settings.groups import PolicyGradientSettings
from kraal.settings.run import Problem

CORES = available_cores()
REPLAY_BYTES = 200_000_000  # large observations get a shorter replay


class ImpalaSettings(PolicyGradientSettings):
    """The settings of `kraal train impala` and of `python train.py`."""

    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"framework", "inference", "learner_num"})
    COMMON: ClassVar[frozenset[str]] = frozenset({"train_batch_size", "master_address"})

    framework: Literal["torch", "paddle"] = "torch"
    """torch or, in the application that kraal init copies, paddle."""
    sample_batch_steps: int = Field(32, ge=1)
    """Steps in an unroll."""
    learning_starts: int = Field(0, ge=0)
    """Steps before the first update. They only gather input statistics."""
    replay_size: int = Field(0, ge=0)
    """Recent steps to keep. An update also learns values, but not actions, from a batch of them."""
    sample_queue_max_size: int = Field(1, ge=1)
    """Samples that may wait for the learner before actors have to."""
    params_broadcast_interval: int = Field(1, ge=1)
    """Samples that the learner takes before it offers newer weights."""
    get_remote_metrics_interval: int = Field(1, ge=1)
    """Samples between an actor's reports of scores."""
    pack_frames: bool | None = None
    """Send each frame once, compressed. none: only on a cluster."""
    onnx_inference: bool = False
    """Act on ONNX Runtime. Paddle's models and those with a memory never do."""

    cores: int | None = Field(None, ge=1, le=4096)
    """Scale the default actors, batch and learning rate up to this many cores. none: do not."""
    inference: Literal["actors", "learner"] = "actors"
    """actors: each acts on its own model. learner: one model on its device acts for them all."""
    learner_num: int = Field(1, ge=1, le=64)
    """Learner processes, which share out the actors and each batch. On GPUs, each has its own."""

    small_convolutions: bool = True
    """Longer strides than PARL's network, for a third of the work."""
    clip_rho_threshold: float = Field(1.0, gt=0, le=1e38)
    """Cap on importance ratios in value targets."""
    clip_pg_rho_threshold: float = Field(1.0, gt=0, le=1e38)
    """Cap on importance ratios in V-trace's own policy gradient, used if clip_ratio is none."""
    standardise_advantages: bool = True
    """Give each batch's advantages mean 0 and deviation 1."""
    advantage_decay: float = Field(0.99, ge=0, lt=1)
    """That deviation is a running one, which keeps this share of its square at each update."""
    mean_losses: bool = True
    """Average the losses over a batch instead of summing them."""

    lr_scheduler: Pieces | None = Field(None, exclude=True)
    """PARL's name for lr, as [(first update, rate), ...]."""
    entropy_coeff_scheduler: Pieces | None = Field(None, exclude=True)
    """PARL's form of entropy_bonus, as [(first update, coefficient), ...]. A bonus is negative."""

    @property
    def actors(self) -> int:
        """Each learner has at least one."""
        return max(self.actor_num, self.learner_num)

    @property
    def convolutions(self) -> tuple[Design, bool]:
        return "small" if self.small_convolutions else "parl", self.normalise_obs

    @classmethod
    def expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (pieces := values.pop("lr_scheduler", None)) is not None:
            values["lr"] = pieces
        if (pieces := values.pop("entropy_coeff_scheduler", None)) is not None:
            values["entropy_bonus"] = [(start, 0.0 - value) for start, value in pieces]
        return super().expand(values)

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        return super().fit_defaults(scaled(_whole_unrolls(defaults, chosen), chosen), chosen)

    @classmethod
    def fit_stored(cls, stored: dict[str, Any], given: Config) -> dict[str, Any]:
        return super().fit_stored(cls._with_framework(stored), given)

    @classmethod
    def _with_framework(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """A checkpoint is the same on both frameworks, so a run on Paddle goes on with PyTorch."""
        return stored | {"framework": "torch"}

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        yield from self._wiring_problems(spaces)
        if self.train_batch_size < 2:
            yield Problem(("train_batch_size",), "one step has no advantages to compare. Use more")
        elif spare := self.train_batch_size % self.sample_batch_steps:
            whole = self.train_batch_size - spare + self.sample_batch_steps
            yield Problem(
                ("train_batch_size", "sample_batch_steps"),
                f"a batch would cut an unroll in two. Use a multiple, such as {whole}",
            )

    def _wiring_problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        if self.framework != "torch":
            remedy = (
                "Paddle is for the application. Copy that with kraal init, and use its train.py"
            )
            yield Problem(("framework",), remedy)
        for key in self.spread_settings():
            if self.deterministic:
                yield Problem((key, "deterministic"), "such a run depends on timing. Leave one out")
        if self.demonstrations and self.learner_num > 1:
            remedy = (
                "clone them with one learner and total_steps = 0, and give that run as init_from"
            )
            yield Problem(("demonstrations", "learner_num"), remedy)
        for key in self.spread_settings() if spaces and spaces.game else ():
            yield Problem((key,), "a game's actors act for one learner. Leave it out")
        least = self.learner_num * self.sample_batch_steps
        if self.learner_num > 1 and self.train_batch_size < least:
            remedy = f"each learner needs an unroll. Use a batch of {least} or more"
            yield Problem(("learner_num", "train_batch_size"), remedy)

    def captures_graphs(self, device: str) -> bool:
        """The loss of several learners waits for them all, which a graph cannot repeat."""
        return self.learner_num == 1 and super().captures_graphs(device)

    def spread_settings(self) -> Iterator[str]:
        """Yield those that spread the work in another way than over actors and one learner."""
        if self.inference != "actors":
            yield "inference"
        if self.learner_num > 1:
            yield "learner_num"


def _whole_unrolls(defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
    """Of the sizes of a batch and of an unroll, fit the default to the one that the user chose."""
    values = {**defaults, **chosen}
    batch, steps = values["train_batch_size"], values["sample_batch_steps"]
    if "train_batch_size" not in chosen and "sample_batch_steps" in chosen:
        return defaults | {"train_batch_size": steps * max(1, round(batch / steps))}
    if "train_batch_size" in chosen and "sample_batch_steps" not in chosen:
        fitting = [size for size in range(steps // 2 + 1, steps + 1) if batch % size == 0]
        return defaults | {"sample_batch_steps": max(fitting, default=steps)}
    return defaults


_EVERY_KIND = {"env_name": "PongNoFrameskip-v4", "lstm_last_reward": True}
# Their steps are cheap, and two actors keep the learner busy.
_VECTORS = _EVERY_KIND | {"total_steps": 300_000, "actor_num": min(2, CORES), "env_num": 8}
_PICTURES = _EVERY_KIND | {
    "cores": CORES,
    "actor_num": min(CORES, 4),  # one on every core, since the learner needs only part of one
    "env_num": 16 // min(CORES, 4),
    "onnx_inference": True,
    "hidden_size": 128,
    "learning_starts": 1_000,
    "gamma": 0.99,
    "gae_lambda": 0.93,
    "entropy_bonus": 0.025,  # high, or a policy settles on its first trick
    "entropy_decay_steps": 500_000,
    "train_batch_size": 128,
    "epochs": 1,
    "replay_size": 25_000,
    "lr": 2.5e-3,
    "lr_decay_steps": 1_000_000,
    "weight_decay": 0.1,
}
# Its rewards are clipped, and their errors are small beside standardised advantages.
_ATARI = _PICTURES | {"fit_gamma": False, "scale_rewards": False, "vf_loss_coeff": 4.0}


def defaults(spaces: Spaces | None) -> Config:
    if spaces is None or spaces.atari:
        return _ATARI
    values: dict[str, Any] = dict(_PICTURES if spaces.pixels else _VECTORS)
    if spaces.continuous:  # such tasks tend to pay at every step, and others for reaching a goal
        values["gamma"] = 0.99
    if spaces.pixels:
        obs_bytes = sum(part.nbytes for part in spaces.layout)
        values["replay_size"] = min(values["replay_size"], REPLAY_BYTES // obs_bytes)
    if spaces.game is not None:
        values |= {"cores": None, "train_batch_size": 512, "epochs": 2}
        return values | game_defaults(spaces.game)
    return values | {"env_num": max(1, values["env_num"] // spaces.rows)}


def atari_config() -> dict[str, Any]:
    """Return every setting, with its default for Atari."""
    return ImpalaSettings.stored(_ATARI).model_dump()


_PARL_ACTORS = CORES if CORES <= 4 else min(32, CORES - CORES // 3)

PRESETS: dict[str, Config] = {
    # PARL's published Pong workload, which is IMPALA as in the paper.
    "parl": {
        "total_steps": 10_000_000,
        "cores": None,
        "actor_num": _PARL_ACTORS,
        "env_num": max(5, 20 // _PARL_ACTORS),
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
        "entropy_bonus": 0.01,
        "entropy_decay_steps": None,
        "train_batch_size": 1000,
        "epochs": 1,
        "replay_size": 0,
        "learner_threads": max(1, CORES // 3),
        "lr": [(0, 1e-3), (20_000, 5e-4), (40_000, 1e-4)],
        "lr_decay_steps": None,
        "optimizer": "adam",
        "optimizer_epsilon": 1e-8,
        "weight_decay": 0.0,
        "max_grad_norm": 40.0,
    },
}
