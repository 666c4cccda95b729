"""What an actor is told when it starts, and what a collector needs of a run."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Protocol

from kraal._types import Report
from kraal.collect.stopwatch import Stopwatch
from kraal.envs import EnvOptions, VectorEnv, make_envs


@dataclass(frozen=True)
class ActorSetup:
    settings: Any  # of the recipe's schema
    env: EnvOptions
    encoder: Any  # the user's, or None
    index: int
    seed: list[int]  # never repeats another actor's episodes

    def make_envs(self, seed: int | None = None) -> VectorEnv:
        settings = self.settings
        chosen = self.seed if seed is None else seed
        return make_envs(self.env, settings.env_num, chosen, restorable=settings.deterministic)


class Recorder(Protocol):
    stopwatch: Stopwatch

    def add_report(self, report: Report) -> None: ...


class RunParts(Protocol):
    settings: Any
    local: bool
    cleanup: ExitStack

    @property
    def metrics(self) -> Recorder: ...
