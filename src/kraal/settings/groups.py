"""Groups of settings that several recipes share. The defaults here suit vector observations."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import AfterValidator, Field

from kraal._names import is_own_encoder
from kraal._types import Config
from kraal.envs import Spaces
from kraal.envs._places import under
from kraal.learning.schedules import Schedule
from kraal.settings.code import Code, Pieces, code_or, schedule
from kraal.settings.games import GameSettings
from kraal.settings.run import Problem, RunSettings

Scheduled = float | Pieces | Code

BUILT_IN_CORES = ("lstm", "gru")
CLONED_LR, CLONED_MAGNET_WEIGHT = 3e-4, 0.5
USUAL_BONUS = 0.05
# A decay takes at least this share of a run, unless the user says how long it takes.
DECAY_SHARES = {"lr_decay_steps": 1.0, "entropy_decay_steps": 0.25}


def _own_rate(optimizer: object) -> float | None:
    """Return the rate in a `functools.partial`, which the run's own would otherwise replace."""
    return getattr(getattr(optimizer, "value", None), "keywords", {}).get("lr")


def _unfit_critic_obs(keys: list[str], spaces: Spaces) -> str | None:
    read = [name for name, kind in spaces.kinds.items() if name and kind != "ignore"]
    if not read:
        return "the observation has no keys. Make it a Dict, with a key for what only values see"
    if unknown := [key for key in keys if not under([key], read)]:
        return f"{unknown[0]!r} is none of the keys that are read, which are {read}"
    if set(read) <= set(spaces.critic_obs):
        return "that leaves the policy nothing to see. Leave a key out"
    if spaces.mask_source == "observation" and under(["action_mask"], spaces.critic_obs):
        return "the policy obeys action_mask, and so needs it. Leave that key out"
    return None


class EpisodeSettings(RunSettings):
    COMMON: ClassVar[frozenset[str]] = frozenset()

    max_episode_steps: int | None = Field(None, ge=1)
    """Episodes time out after this many steps. none: the environment's own limit."""
    frame_skip: int | None = Field(None, ge=1)
    """Repeat each action this many times. none: 4 for Atari, else 1."""
    life_loss_ends: bool | None = None
    """A lost life ends the episode for learning, and the game goes on. none: only for Atari."""
    clip_rewards: bool | None = None
    """Learn from the sign of each step's reward. none: only for Atari."""


class AlgorithmSettings(RunSettings):
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"cuda_graphs"})
    COMMON: ClassVar[frozenset[str]] = frozenset()

    algorithm: Annotated[Code | None, code_or(None)] = None
    """Your own subclass of the recipe's class in kraal.algorithms, as module:name."""
    critic_obs: list[str] = Field([])
    """Keys of the observation that only the values see, and that acting does not need."""
    demonstrations: str | None = Field(None, min_length=1)
    """The id of a Minari dataset to learn from. In Python, also a dataset or a list of episodes."""
    cuda_graphs: bool | None = None
    """On a GPU, launch an update's kernels all at once. none: unless it runs code of your own."""

    @classmethod
    def expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (rate := _own_rate(values.get("optimizer"))) is not None:
            values.setdefault("lr", rate)
        return super().expand(values)

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        if chosen.get("encoder") == "residual":
            defaults = defaults | {"env_dim": 84, "hidden_size": 256}
        return super().fit_defaults(defaults, chosen)

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        yield from super().problems(spaces)
        rate = _own_rate(getattr(self, "optimizer", None))
        key = "policy_lr" if hasattr(self, "policy_lr") else "lr"
        if rate is not None and getattr(self, key) != rate:
            yield Problem((key, "optimizer"), f"the optimizer has lr={rate} too. Leave one out")
        if self.critic_obs and spaces and (remedy := _unfit_critic_obs(self.critic_obs, spaces)):
            yield Problem(("critic_obs",), remedy)

    def captures_graphs(self, device: str) -> bool:
        """A graph repeats kernels and no Python, so it would freeze a schedule in the user's."""
        own = self.code.keys() & {"algorithm", "core"} or is_own_encoder(self.encoder)
        if device == "cpu":  # this graph holds the optimiser's step too
            return not own and getattr(self, "optimizer", None) in ("adam", "soap")
        if self.cuda_graphs is not None:
            return self.cuda_graphs
        # SAC's graph holds its optimisers' steps, and so their rates.
        return not own and not self.code.keys() & {"policy_lr", "critic_lr"}


class NetworkSettings(RunSettings):
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"precision"})
    COMMON: ClassVar[frozenset[str]] = frozenset({"hidden_size", "core", "encoder"})

    hidden_size: int = Field(64, ge=1)
    """Width of the dense layers and of the memory."""
    normalise_obs: bool = True
    """Standardise observations by their running mean and variance."""
    normalise_steps: int | None = Field(None, ge=0)
    """Those statistics freeze after this many steps. none: never."""
    dense_layer_norm: bool = True
    """Vectors pass through LayerNorm and ReLU after each dense layer, in place of tanh."""
    initial_std: float | None = Field(None, ge=1e-3, le=1e3)
    """Continuous actions' noise at the start, in half ranges. none: less for more dimensions."""
    core: Annotated[Literal["lstm", "gru"] | Code | None, code_or(*BUILT_IN_CORES, None)] = None
    """Give the policy a memory: lstm, gru, or your own as module:name."""
    lstm: bool = Field(False, exclude=True)
    """Short for core = lstm."""
    lstm_last_action: bool = True
    """Tell the memory the previous action."""
    lstm_last_reward: bool = False
    """Tell the memory the previous reward."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of the learner's trunk. auto: bfloat16 for Kraal's convolutions on a GPU that has it."""

    @classmethod
    def expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        if (lstm := values.pop("lstm", None)) is not None:
            values.setdefault("core", "lstm" if lstm else None)
        return super().expand(values)

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        if chosen.get("core"):  # it learns better from tanh's outputs
            defaults = defaults | {"dense_layer_norm": False}
        if is_own_encoder(chosen.get("encoder")):  # it gets the environment's own values
            defaults = defaults | {"normalise_obs": False}
        return super().fit_defaults(defaults, chosen)

    def normalising(self, steps: int) -> bool:
        """Whether the statistics still follow observations after this many steps."""
        return self.normalise_steps is None or steps < self.normalise_steps


class OptimiserSettings(RunSettings):
    """For an algorithm with one loss."""

    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset({"lr", "lr_decay_steps"})
    COMMON: ClassVar[frozenset[str]] = frozenset({"lr"})

    lr: Annotated[Scheduled, schedule()] = 3e-3
    """The learning rate: a number, [(first update, rate), ...], or a function of the share done."""
    lr_decay_steps: int | None = Field(300_000, ge=1)
    """The rate also falls linearly over this many steps, to 5%. none if lr is a function."""
    optimizer: Annotated[
        Literal["adam", "rmsprop", "soap"] | Code, code_or("adam", "rmsprop", "soap")
    ] = "soap"
    """adam, rmsprop, soap (Adam on decorrelated gradients), or one like torch.optim:AdamW."""
    optimizer_epsilon: float = Field(1e-5, gt=0)
    """Added to the denominator of adam, rmsprop and soap."""
    soap_beta2: float = Field(0.99, gt=0, lt=1)
    """The share of its mean of squared gradients that soap keeps at each update."""
    weight_decay: float = Field(0.0, ge=0, le=10)
    """Each update shrinks weights by this times the learning rate, as in AdamW."""
    max_grad_norm: float = Field(0.5, gt=0)
    """Longer gradients are scaled down to this norm."""

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        defaults, total = dict(defaults), chosen.get("total_steps", defaults["total_steps"])
        for key, share in DECAY_SHARES.items():
            if defaults.get(key) is not None:
                defaults[key] = max(defaults[key], int(share * total))
        if isinstance(chosen.get("lr"), Code):
            defaults["lr_decay_steps"] = None
        if isinstance(chosen.get("optimizer"), Code):  # it has its own, if it is to have any
            defaults["weight_decay"] = 0.0
        return super().fit_defaults(defaults, chosen)

    @classmethod
    def fit_stored(cls, stored: dict[str, Any], given: Config) -> dict[str, Any]:
        """A decay that took its share of the run takes the same share of a longer one."""
        stored = dict(stored)
        for key, share in DECAY_SHARES.items():
            steps = stored.get(key)
            if steps and steps >= int(share * stored["total_steps"]) and key not in given:
                stored[key] = max(steps, int(share * given.get("total_steps", 0)))
        if isinstance(given.get("lr"), Code) and not isinstance(stored["lr"], Code):
            stored["lr_decay_steps"] = None
        return super().fit_stored(stored, given)

    def rate(self, steps: int, updates: int) -> float:
        """Return the learning rate at this point of a run."""
        return Schedule(self.curve("lr"), self.total_steps, self.lr_decay_steps).at(steps, updates)


class Coefficients(NamedTuple):
    """The scheduled settings, at one update."""

    lr: float
    entropy_bonus: float
    clip_ratio: float | None


def _bonus_weight(value: bool | float) -> float:
    if value < 0:
        raise ValueError("A bonus cannot be negative")
    return USUAL_BONUS if value is True else float(value)


class PolicyGradientSettings(
    EpisodeSettings, AlgorithmSettings, NetworkSettings, OptimiserSettings, GameSettings
):
    COMMON: ClassVar[frozenset[str]] = frozenset({"gamma", "lr", "entropy_bonus"})

    epochs: int = Field(4, ge=1)
    """Updates that each step takes part in."""
    train_batch_size: int = Field(256, ge=1, le=10**9)
    """Steps in an update. PPO deals a rollout evenly into minibatches of at most this size."""
    scale_rewards: bool = True
    """Divide rewards by the deviation of the running discounted return."""
    gamma: float = Field(0.995, ge=0, le=1)
    """Discount."""
    fit_gamma: bool = True
    """Lower gamma to suit episodes that time out early. false if you set gamma."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """0 trusts the values after one step, and 1 only at the unroll's end."""
    clip_ratio: Annotated[Scheduled | None, schedule(positive=True, optional=True)] = 0.2
    """How far from 1 it pays to move an action's probability ratio. It may be scheduled like lr."""
    vf_loss_coeff: float = Field(0.5, ge=0)
    """Weight of half the squared value error."""
    entropy_bonus: Annotated[Scheduled, schedule()] = 0.002
    """Weight of the policy's entropy. It may be scheduled like lr."""
    entropy_decay_steps: int | None = Field(None, ge=1)
    """The bonus also falls linearly over this many steps. none if you set the bonus."""
    entropy_floor: float = Field(0.15, ge=0, le=1)
    """The share of the bonus that is left after that."""

    exploration_bonus: Annotated[bool | float, AfterValidator(_bonus_weight)] = 0.0
    """Reward new observations, for tasks whose own rewards are rare: true, or a weight."""

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        defaults = dict(defaults)
        if "gamma" in chosen:
            defaults["fit_gamma"] = False
        if "entropy_bonus" in chosen:
            defaults["entropy_decay_steps"] = None
        if chosen.get("demonstrations"):  # large steps and noise would undo the cloning
            defaults |= {"lr": min(defaults["lr"], CLONED_LR), "entropy_bonus": 0.0}
            defaults["magnet_weight"] = CLONED_MAGNET_WEIGHT
        return super().fit_defaults(defaults, chosen)

    @property
    def clones(self) -> bool:
        return self.demonstrations is not None

    def coefficients(self, steps: int, updates: int) -> Coefficients:
        """Return the learning rate, the entropy bonus and the clip range at this point of a run."""
        total = self.total_steps
        bonus = Schedule(
            self.curve("entropy_bonus"), total, self.entropy_decay_steps, self.entropy_floor
        )
        clip_ratio = None
        if self.clip_ratio is not None:
            clip_ratio = Schedule(self.curve("clip_ratio"), total).at(steps, updates)
        return Coefficients(self.rate(steps, updates), bonus.at(steps, updates), clip_ratio)
