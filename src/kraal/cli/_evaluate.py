"""Playing whole games with a policy, and the spread of their scores."""

import itertools
import statistics
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kraal.cli._environment import open_env, picture_of
from kraal.cli._video import Video
from kraal.cli.policy import Policy
from kraal.envs import EnvOptions, EnvOutputError, VectorEnv
from kraal.training.errors import RunError

NOTICE_INTERVAL_S = 15.0


class Game(NamedTuple):
    score: float
    steps: int
    cut_short: bool


@dataclass
class Evaluation:
    """Games are played one after another, so short ones cannot crowd out long ones."""

    policy: Policy
    options: EnvOptions
    seed: int
    sample: bool
    max_steps: int
    _place: tuple[int, int] = (0, 0)  # the game and the step being played

    def play(self, count: int, video: Video | None = None) -> list[Game]:
        """Play `count` games, and record the first."""
        rng = np.random.default_rng(self.seed) if self.sample else None
        games: list[Game] = []
        with self._notices(count):
            while len(games) < count:  # only a new environment gets out of an endless game
                seed, render = [self.seed, 0, len(games) + 1], video is not None and not games
                with closing(open_env(self.options, self.policy, seed, render)) as env:
                    for index in range(len(games), count):
                        games.append(self._play_one(env, index, rng, None if index else video))
                        if games[-1].cut_short:
                            break
        return games

    def _play_one(
        self, env: VectorEnv, index: int, rng: np.random.Generator | None, video: Video | None
    ) -> Game:
        self.policy.reset()
        wanted = "unit_action" if env.spaces.continuous else "action"
        rewards, dones = np.zeros(1, np.float32), np.zeros(1, bool)
        for steps in itertools.count():
            self._place = index, steps
            if steps == self.max_steps:
                break
            if video is not None:
                video.add(picture_of(env))
            actions = self.policy.outputs(env.obs, rewards, dones, rng=rng)[wanted]
            try:
                # As in training, a lost life may end the policy's episode. The game goes on.
                rewards, dones, *_ = env.step(actions)
            except EnvOutputError as error:
                raise RunError(str(error)) from error
            if scores := env.scores.take()["episode_rewards"]:
                return Game(float(scores[0]), steps + 1, cut_short=False)
        return Game(float(env.scores.rewards[0]), self.max_steps, cut_short=True)

    @contextmanager
    def _notices(self, count: int) -> Iterator[None]:
        """Say now and then how far the games are, and when the environment seems to hang."""
        over = threading.Event()

        def watch() -> None:
            earlier = self._place
            while not over.wait(NOTICE_INTERVAL_S):
                index, steps = place = self._place
                stuck = " The environment does not answer; Ctrl-C stops." * (place == earlier)
                print(f"Episode {index + 1} of {count}, step {steps:,}.{stuck}", file=sys.stderr)
                earlier = place

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            over.set()
            watcher.join()  # a daemon thread that frees tensors during exit aborts the process


def summarise(games: Sequence[Game]) -> dict[str, Any]:
    scores = [game.score for game in games]
    return {
        "episodes": len(games),
        "mean": statistics.fmean(scores),
        "std": statistics.stdev(scores) if len(games) > 1 else None,
        "min": min(scores),
        "median": statistics.median(scores),
        "max": max(scores),
        "cut_short": sum(game.cut_short for game in games),
        "scores": scores,
        "steps": [game.steps for game in games],
    }


def as_text(report: dict[str, Any]) -> str:
    count = report["episodes"]
    spread = "" if report["std"] is None else f" (standard deviation {report['std']:.2f})"
    lines = [
        f"{report['env_name']}: {count} episode{'s' * (count > 1)}, "
        f"{'sampled' if report['sample'] else 'greedy'} actions, "
        f"the {'best' if report['best'] else 'newest'} policy",
        f"Mean score: {report['mean']:.2f}{spread}",
        ", ".join(f"{key} {report[key]:.2f}" for key in ("min", "median", "max")).capitalize(),
        f"Mean length: {statistics.fmean(report['steps']):,.0f} steps",
    ]
    if report["cut_short"]:
        lines.append(
            f"{report['cut_short']} of {count} had not ended after {max(report['steps']):,} steps, "
            "and count with the score so far. --max-steps sets that limit."
        )
    return "\n".join(lines)
