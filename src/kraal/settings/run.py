"""The settings that every recipe has."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kraal._names import is_own_encoder
from kraal.envs import Spaces
from kraal.envs._spaces import Kind


class Problem(NamedTuple):
    """Values that are fine alone and wrong together."""

    keys: tuple[str, ...]
    remedy: str


class RunSettings(BaseModel):
    """A recipe extends this. Each field is a flag, and its docstring is the flag's help.

    A stored run takes the default given here for a setting that is newer than the run. So that
    must be the earlier behaviour, and a recipe's own defaults are free to differ.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    # What `--resume` may change. The rest shaped the weights, or the checkpoint's layout.
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset(
        {
            "total_steps",
            "target_reward",
            "actor_num",
            "device",
            "learner_threads",
            "master_address",
            "actor_timeout_s",
            "log_metrics_interval_s",
            "checkpoint_interval_s",
            "keep_checkpoints",
            "log_metrics_interval_steps",
            "eval_interval_steps",
            "eval_episodes",
            "info_metrics",
            "tracker",
        }
    )
    # Released names, and the settings that they now stand for.
    ALIASES: ClassVar[Mapping[str, str]] = {}

    env_name: str = Field("CartPole-v1", min_length=1)
    """A Gymnasium id, module:Id for one that your module registers, or module:ClassOrFunction."""
    env_kwargs: dict[str, Any] = {}
    """Arguments for the environment: a table in a file, or JSON in a flag."""
    wrappers: list[str] = []
    """Wrappers, each as module:name, which apply in order."""
    info_metrics: list[str] = []
    """Keys of info at an episode's end, logged as mean_info_KEY. is_success needs no listing."""
    obs_kind: Kind | dict[str, Kind] | None = None
    """Read the observation, or its parts by name, as vector, picture, frames or grid, or ignore."""
    action_masks: bool = True
    """Obey the environment's action masks, if it has any."""
    encoding: Literal[1, 2] = 1
    """1 reads spaces as Kraal 0.1 did: one vector or picture, one action index, and no masks."""
    encoder: str | None = Field(None, min_length=1)
    """residual, or your own as module:name: a function from the observation space to a module."""
    init_from: str | None = Field(None, min_length=1)
    """A run folder whose weights and normalisers start this run."""
    env_dim: int = Field(42, ge=8, le=210)
    """Side of an Atari frame, and the largest side of any other picture."""
    actor_num: int = Field(1, ge=1, le=4096)
    """Actor processes."""
    env_num: int = Field(8, ge=1, le=65536)
    """Environments in each actor."""
    total_steps: int = Field(1_000_000, ge=1)
    """Stop after this many actions."""
    target_reward: float | None = None
    """Stop when the last 20 episodes average this score. none turns it off."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the network, the environments and the actions."""
    deterministic: bool = False
    """Fix the policy lag and batch order, so that a seed gives bit-identical weights on a CPU."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """The learner's device: auto, cpu, cuda or cuda:N."""
    learner_threads: int = Field(1, ge=1, le=1024)
    """CPU threads for the learner's updates."""
    master_address: str = Field("auto", pattern=r"^(auto|local|[^:\s]+:\d{1,5})$")
    """local, a cluster's host:port, or auto for this machine's cluster if it has one."""
    actor_timeout_s: float = Field(120.0, gt=0)
    """An actor that gives no answer for this long is replaced."""
    preset: str | None = None
    """A named group of settings. The config file and flags override it."""
    run_dir: str | None = Field(None, min_length=1)
    """The run folder. By default, a new one under runs/."""
    log_metrics_interval_s: float = Field(10.0, gt=0)
    """The most seconds between lines of metrics."""
    log_metrics_interval_steps: int | None = Field(None, ge=1)
    """The most steps between them. none: a hundredth of total_steps, and fewer at first."""
    tracker: Literal["wandb", "mlflow"] | None = None
    """Also send the settings and metrics to wandb or mlflow. Each is an extra."""
    eval_interval_steps: int | None = Field(None, ge=1)
    """Steps between greedy games on separate environments, which then choose the best policy."""
    eval_episodes: int = Field(10, ge=1)
    """Games in each such evaluation."""
    checkpoint_interval_s: float = Field(120.0, gt=0)
    """Seconds between checkpoints."""
    keep_checkpoints: int = Field(3, ge=2)
    """How many of the newest checkpoints are kept."""

    @classmethod
    def expand(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Spell out any shorthand among the checked values of one file, preset or command."""
        return values

    @classmethod
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """Adapt the defaults to what the user has chosen."""
        if chosen.get("lstm") and defaults.get("dense_layer_norm"):  # tanh's inputs suit it better
            defaults = defaults | {"dense_layer_norm": False}
        if "gamma" in chosen and defaults.get("fit_gamma"):
            defaults = defaults | {"fit_gamma": False}
        if chosen.get("encoder") == "residual" and "hidden_size" in cls.model_fields:
            return defaults | {"env_dim": 84, "hidden_size": 256}
        if is_own_encoder(chosen.get("encoder")) and "normalise_obs" in cls.model_fields:
            return defaults | {"normalise_obs": False}  # it gets the environment's own values
        return defaults

    @classmethod
    def renamed(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` under today's names. Of two names for one setting, the last counts."""
        return {cls.ALIASES.get(key, key): value for key, value in values.items()}

    @classmethod
    def with_aliases(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` under both today's names and the released ones."""
        values = cls.renamed(values)
        return values | {old: values[new] for old, new in cls.ALIASES.items() if new in values}

    @classmethod
    def stored(cls, config: Mapping[str, Any]) -> Self:
        """Read a run's settings, less any that this schema does not know."""
        return cls(**{k: v for k, v in cls.renamed(config).items() if k in cls.model_fields})

    @model_validator(mode="before")
    @classmethod
    def _accept_aliases(cls, values: Any) -> Any:
        return cls.renamed(values) if isinstance(values, dict) else values

    def __getattr__(self, name: str) -> Any:
        if name in self.ALIASES:
            return getattr(self, self.ALIASES[name])
        return super().__getattr__(name)  # type: ignore[misc]

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        """Yield what is wrong with these values together, or for the environment if it exists."""
        yield from ()
