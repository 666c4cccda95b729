"""The settings that every recipe has."""

from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from kraal.envs import Spaces


class Problem(NamedTuple):
    """Values that are fine alone and wrong together."""

    keys: tuple[str, ...]
    remedy: str


class RunSettings(BaseModel):
    """A recipe extends this. Each field is a flag, and its docstring is the flag's help."""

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
        }
    )

    env_name: str = Field("CartPole-v1", min_length=1)
    """A Gymnasium id, or module:Id for one that your module registers."""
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
    """Seconds between lines of metrics."""
    checkpoint_interval_s: float = Field(120.0, gt=0)
    """Seconds between checkpoints."""
    keep_checkpoints: int = Field(3, ge=2)
    """How many of the newest checkpoints are kept, besides the best."""

    def problems(self, spaces: Spaces | None) -> Iterator[Problem]:
        """Yield what is wrong with these values together, or for the environment if it exists."""
        yield from ()
