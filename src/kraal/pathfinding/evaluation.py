"""Scoring a path-finding run: choosing the instances, and reporting on them."""

import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path

import numpy as np

from kraal.envs import pathfinding
from kraal.envs.pathfinding import Contest, Instance, Policy, Score
from kraal.errors import RunError
from kraal.policies.video import Video

NOTICE_INTERVAL_S = 15.0


@dataclass(frozen=True)
class RandomMaps:
    height: int
    width: int
    density: float

    def instances(self, agents: int, count: int, seed: int) -> Iterable[Instance]:
        return pathfinding.unseen_instances(
            count, self.height, self.width, agents, self.density, seed
        )

    def facts(self) -> dict[str, object]:
        return {"size": [self.height, self.width], "density": self.density}

    def __str__(self) -> str:
        return f"Random {self.height}x{self.width} maps of density {self.density:g}"


@dataclass(frozen=True)
class Files:
    map: Path
    scen: Path

    def instances(self, agents: int, count: int, seed: int) -> Iterable[Instance]:
        try:
            return pathfinding.read_instances(self.map, self.scen, agents, count)
        except OSError as error:
            raise RunError(f"{error.filename} cannot be read ({error.strerror}).") from error

    def facts(self) -> dict[str, object]:
        return {"map": str(self.map), "scen": str(self.scen)}

    def __str__(self) -> str:
        return f"{self.scen.name} on {self.map.name}"


@dataclass(frozen=True)
class Trial:
    """What is played, and by which rules. Every policy meets the same instances."""

    source: RandomMaps | Files
    agents: int
    episodes: int
    seed: int
    max_steps: int
    contest: Contest

    def instances(self) -> Iterable[Instance]:
        return self.source.instances(self.agents, self.episodes, self.seed)

    def play(self, policy: Policy, instances: Iterable[Instance], record: bool = False) -> Score:
        progress = _Progress(policy, self.episodes)
        return pathfinding.score(
            progress,
            progress.count(instances),
            self.max_steps,
            contest=self.contest,
            seed=self.seed,
            keep_paths=int(record),
        )

    def facts(self) -> dict[str, object]:
        return self.source.facts() | {k: v for k, v in vars(self).items() if k != "source"}


class _Progress:
    """Passes instances and a policy's calls through, and says now and then how far they are."""

    def __init__(self, policy: Policy, episodes: int) -> None:
        self._policy, self._episodes = policy, episodes
        self._read = self._step = 0
        self._noticed_at = time.monotonic()

    def count(self, instances: Iterable[Instance]) -> Iterator[Instance]:
        for instance in instances:
            yield instance
            self._read += 1

    def initial_state(self, agents: int) -> np.ndarray:
        self._step = 0
        return self._policy.initial_state(agents)

    def act(
        self, obs: np.ndarray, neighbours: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        self._step += 1
        if time.monotonic() - self._noticed_at >= NOTICE_INTERVAL_S:
            self._noticed_at = time.monotonic()
            place = f"Episodes up to {self._read} of {self._episodes}, step {self._step:,}."
            print(place, file=sys.stderr)
        return self._policy.act(obs, neighbours, state)


def animate(video: Video, instance: Instance, path: np.ndarray, fps: int) -> None:
    """Show each step, and hold the last for a second so that a looping video can be read."""
    for positions in [*path, *repeat(path[-1], fps)]:
        video.add(pathfinding.draw(instance, positions))


def summarise(score: Score) -> dict[str, object]:
    return {
        "success_rate": score.success_rate,
        "mean_steps": score.mean_steps,
        "arrival_rate": float(score.arrived.mean()),
        "solved": score.solved.tolist(),
        "steps": score.steps.tolist(),
    }


def as_text(trial: Trial, scores: Mapping[str, Score]) -> str:
    """`scores` has each policy's result under the name to show."""
    agents = "1 agent" if trial.agents == 1 else f"{trial.agents} agents"
    episodes = "1 episode" if trial.episodes == 1 else f"{trial.episodes} episodes"
    lines = [f"{trial.source}: {agents}, {episodes} of at most {trial.max_steps} steps"]
    for name, score in scores.items():
        lines.append(
            f"{name}: success rate {score.success_rate:.3f}, "
            f"mean steps {score.mean_steps:.1f}, agents on goal {score.arrived.mean():.1%}"
        )
    return "\n".join(lines)
