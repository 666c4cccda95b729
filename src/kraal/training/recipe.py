"""What a recipe gives the run loop, and what it gets in return."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from kraal import remote
from kraal.envs import EnvOptions, Spaces, describe
from kraal.training.metrics import Metrics
from kraal.training.pool import ActorPool
from kraal.training.settings import RunSettings


class Learner(Protocol):
    """The loop calls `set_state` if it resumes, then `step` again and again.

    Between steps, and after one that failed through its actors, it may call the other two.
    """

    def step(self) -> None:
        """Do a little work, or wait up to a second for some, and tell `run.metrics` about it."""

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        """Return all that acting needs, normalisers included."""

    def get_state(self) -> dict[str, Any]:
        """Return all that learning needs: dicts and lists of arrays, bytes and JSON values."""

    def set_state(self, state: Mapping[str, Any]) -> None: ...


@dataclass
class Run:
    """One run's shared parts."""

    settings: Any  # of the recipe's schema
    spaces: Spaces
    device: str  # the learner's, with "auto" decided
    metrics: Metrics
    local: bool  # actors are on the embedded engine, so on this machine
    sitting: int  # how often the run has been resumed
    cleanup: ExitStack  # closed when the run ends, however it ends
    pool: ActorPool | None = None
    finished: str | None = None  # a learner may end the run by giving the reason here

    @property
    def config(self) -> dict[str, Any]:
        return dict(self.settings.model_dump())

    def start_actors(self, cls: type, *args: Any, **overrides: Any) -> ActorPool:
        """Start `actor_num` of `cls(config, *args)`, and keep them running.

        Each one's config also has `actor_index`, and an `actor_seed` that never repeats episodes.
        """
        settings = self.settings

        def spawn(index: int, life: int) -> remote.ActorRef:
            fresh = [] if settings.deterministic else [self.sitting, life]
            own = {"actor_index": index, "actor_seed": [settings.seed, index + 1, *fresh]}
            return remote.spawn(cls, self.config | overrides | own, *args)

        self.pool = ActorPool(
            spawn, settings.actor_num, settings.actor_timeout_s, all_needed=settings.deterministic
        )
        self.cleanup.callback(self.pool.close)
        return self.pool


def _describe(config: Mapping[str, Any]) -> Spaces:
    return describe(EnvOptions.from_config(config))


@dataclass(frozen=True)
class Recipe:
    name: str
    schema: type[RunSettings]
    make_learner: Callable[[Run], Learner]
    # Values over the schema's own, for this kind of environment. None: the kind is not yet known.
    defaults: Callable[[Spaces | None], Mapping[str, Any]]
    actions: tuple[str, ...]  # "discrete", "continuous" or both
    learner_advice: str  # what to change when updates hold the run back
    presets: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    describe: Callable[[Mapping[str, Any]], Spaces] = _describe  # ValueError for a bad env_name
    own_model: bool = False  # eval and export then insist on being given the model's folder
