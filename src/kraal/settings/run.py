"""The settings that every recipe has."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from kraal._types import Config
from kraal.envs import Spaces
from kraal.envs._spaces import Kind
from kraal.errors import RunError
from kraal.learning.schedules import Curve
from kraal.remote import _addresses
from kraal.settings.code import Code, require_in_range


class Problem(NamedTuple):
    """Values that are fine alone and wrong together."""

    keys: tuple[str, ...]
    remedy: str


def _device(name: str) -> str:
    if name.startswith("mps"):
        raise ValueError("Apple's GPUs lack the float64 that Kraal needs, so use cpu")
    if not re.fullmatch("auto|cpu|cuda(:(0|[1-9][0-9]{0,2}))?", name):
        raise ValueError("It is not the name of a device")
    return name


class RunSettings(BaseModel):
    """A recipe extends this. Each field is a flag, and its docstring is the flag's help.

    A class adds to its bases' `ADJUSTABLE`, which are the settings that a resume may change, and
    to their `COMMON`, which are those that `--help` shows.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    # The rest shaped the weights, or the checkpoint's layout.
    ADJUSTABLE: ClassVar[frozenset[str]] = frozenset(
        {
            "total_steps",
            "target_reward",
            "actor_num",
            "actor_gpu",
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
    COMMON: ClassVar[frozenset[str]] = frozenset(
        {
            "env_name",
            "total_steps",
            "target_reward",
            "seed",
            "actor_num",
            "env_num",
            "run_dir",
            "eval_interval_steps",
        }
    )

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
    encoding: Literal[1, 2] = 2
    """How spaces are read. 1 is for run folders of format 1, and obeys no masks."""
    encoder: str | None = Field(None, min_length=1)
    """residual, or your own as module:name: a function from the observation space to a module."""
    init_from: str | None = Field(None, min_length=1)
    """A run folder whose weights and normalisers start this run."""
    env_dim: int = Field(42, ge=8, le=210)
    """Side of an Atari frame, and the largest side of any other picture."""
    actor_num: int = Field(1, ge=1, le=4096)
    """Actor processes."""
    actor_gpu: bool = False
    """Let each actor's environments see a GPU: shared on one machine, and its own on a cluster."""
    env_num: int = Field(8, ge=1, le=65536)
    """Environments in each actor."""
    total_steps: int = Field(1_000_000, ge=0)
    """Stop after this many actions."""
    target_reward: float | None = None
    """Stop when the training score, over 20 episodes or more, reaches this. none turns it off."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the network, the environments and the actions."""
    deterministic: bool = False
    """Fix the policy lag and batch order, so that a seed gives bit-identical weights, on a CPU."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """The learner's device: cpu, cuda, cuda:N, or auto for a GPU if one can be used."""
    learner_threads: int = Field(1, ge=1, le=1024)
    """CPU threads for the learner's updates. It uses fewer while other programs take the cores."""
    master_address: Annotated[str, AfterValidator(_addresses.resolve)] = "auto"
    """local, a cluster's host:port, or auto for this machine's cluster if it has one."""
    actor_timeout_s: float = Field(120.0, gt=0, le=10**9)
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
    def fit_defaults(cls, defaults: dict[str, Any], chosen: Config) -> dict[str, Any]:
        """Adapt the defaults to what the user has chosen."""
        # It could not give a thread up, and one that waits for a core holds up all the others.
        return defaults | {"learner_threads": 1} if chosen.get("deterministic") else defaults

    @classmethod
    def fit_stored(cls, stored: dict[str, Any], given: Config) -> dict[str, Any]:
        """Adapt a stored run's settings to those that are given on resuming it."""
        return stored

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        """Yield what is wrong with these values together, or for the environment if it exists."""
        yield from ()

    @classmethod
    def adjustable(cls) -> frozenset[str]:
        return frozenset().union(*(vars(base).get("ADJUSTABLE", ()) for base in cls.__mro__))

    @classmethod
    def common(cls) -> frozenset[str]:
        """A class that lists none has all its own fields shown."""
        names: set[str] = set()
        for base in cls.__mro__:
            if issubclass(base, RunSettings):
                names.update(vars(base).get("COMMON", base.__annotations__))
        return frozenset(names)

    @classmethod
    def stored(cls, config: Config) -> Self:
        """Read a run's settings, less any that this schema does not know."""
        return cls(**{key: value for key, value in config.items() if key in cls.model_fields})

    @property
    def actors(self) -> int:
        """How many actors the run has."""
        return self.actor_num

    @property
    def clones(self) -> bool:
        """Whether the run learns a policy before its first step."""
        return False

    @property
    def code(self) -> dict[str, Code]:
        """The settings that are the user's classes and functions."""
        return {key: value for key, value in self if isinstance(value, Code)}

    def curve(self, key: str, positive: bool = False) -> Curve:
        """Return a scheduled setting. A function of the user's has its results checked."""
        value = getattr(self, key)
        if not isinstance(value, Code):
            return value

        def checked(done: float) -> float:
            try:
                require_in_range(number := float(value(done)), positive)
            except Exception as error:
                raise RunError(
                    f"The schedule {key} = {value!r} fails at {done:g} ({error!r}). It gets one "
                    "argument, the share of the run that is done, and must return one number."
                ) from error
            return number

        return checked
