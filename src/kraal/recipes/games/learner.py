"""A game's learner: a trainer for each side that learns, and in self-play a league."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np

from kraal._types import StateDict, Weights
from kraal.collect.record import Unroll, join
from kraal.envs import Spaces
from kraal.models.dense_policy import is_dense
from kraal.models.weights import of_side, with_side
from kraal.recipes.games.actor import Brief, GameActor, Played
from kraal.recipes.games.league import League
from kraal.recipes.games.seating import CURRENT, Seatings
from kraal.settings.games import INITIAL
from kraal.training import Run, SampleStream
from kraal.training.metrics import Metrics


class Trainer(Protocol):
    """The part of a recipe's learner that has no actors."""

    def train_on(self, unroll: Unroll) -> None: ...

    def policy_weights(self) -> Weights: ...

    def start_from(self, weights: Weights, state: StateDict | None) -> None: ...

    def get_state(self) -> StateDict: ...

    def set_state(self, state: StateDict) -> None: ...


class _SideMetrics:
    """Puts a side's name after its trainer's figures. The game's learner counts the steps."""

    def __init__(self, metrics: Metrics, suffix: str) -> None:
        self._metrics, self._suffix, self.stopwatch = metrics, suffix, metrics.stopwatch

    @property
    def steps(self) -> int:
        return self._metrics.steps

    def add(self, /, **values: object) -> None:
        self._metrics.add(**{name + self._suffix: value for name, value in values.items()})

    def set(self, /, **values: float | None) -> None:
        self._metrics.set(**{name + self._suffix: value for name, value in values.items()})


class GameLearner:
    """It trains once for every `samples` samples. Actors play on meanwhile."""

    def __init__(
        self,
        run: Run,
        make_trainer: Callable[[Run], Trainer],
        make_network: Callable[[Any, Spaces, Any], Any],
        column_steps: int,
        samples: int,
    ) -> None:
        settings, game = run.settings, run.spaces.game
        assert game is not None
        self._settings, self._metrics, self._game, self._samples = (
            settings,
            run.metrics,
            game,
            samples,
        )
        frozen = {name: each for name, each in run.frozen.items() if each != INITIAL}
        self._trained = [side.name for side in game.sides if side.name not in run.frozen]
        opponents = run.opponents if settings.is_self_play(game) else {}
        dense = all(is_dense(side.spaces, run.encoder, settings.core) for side in game.sides)
        brief = Brief(
            game, self._trained, frozen, opponents, column_steps, None if dense else make_network
        )
        self._stream = SampleStream(run, run.start_pool(GameActor, brief), reports=False)
        self._seatings = Seatings(game, self._trained, [*frozen], [*opponents])
        self._league = League(anchor=next(iter(opponents))) if opponents else None
        self._trainers: dict[str, Trainer] = {}
        for side in (each for each in game.sides if each.name not in frozen):
            metrics = _SideMetrics(run.metrics, f"_{side.name}" if len(game.sides) > 1 else "")
            own = replace(run, spaces=side.spaces, metrics=cast(Metrics, metrics))
            self._trainers[side.name] = make_trainer(own)
        self._rng, self._rounds = np.random.default_rng([settings.seed, 0]), 0
        self._waiting: list[dict[str, Unroll]] = []
        self._publish(None)

    def step(self) -> None:
        if (sample := self._stream.get()) is None:
            return
        played: Played = sample.data
        self._metrics.steps += played.moves
        self._metrics.add(policy_lag=self._rounds - sample.version)
        report = self._seatings.report(played.results, self._settings.env_num)
        self._metrics.add_report({**sample.report, **report})
        if self._league is not None:
            rated = [each for each in played.results if each.against is not None]
            self._league.add_games([(str(g.against), self._seatings.margin(g)) for g in rated])
            self._metrics.rating = self._league.rating
        self._waiting.append(played.unrolls)
        if len(self._waiting) >= self._samples:
            self._train()

    def _train(self) -> None:
        with self._metrics.stopwatch("learning"):
            for name in self._trained:
                if unrolls := [each[name] for each in self._waiting if name in each]:
                    self._trainers[name].train_on(join(unrolls))
        self._waiting, self._rounds, snapshot = [], self._rounds + 1, None
        if self._league is not None:
            self._league.offer(self._metrics.steps, self.policy_weights())
            self._metrics.set(snapshots=len(self._league.snapshots))
            snapshot = self._league.draw(self._rng)
        with self._metrics.stopwatch("transfer"):
            self._publish(snapshot)

    def _publish(self, snapshot: str | None) -> None:
        players = {CURRENT: self.policy_weights()}
        if self._league is not None and snapshot is not None:
            players[snapshot] = self._league.snapshots[snapshot]
        weights = {
            f"{player}/{name}/{key}": array
            for player, every_side in players.items()
            for name in self._trainers
            for key, array in of_side(every_side, name, self._game).items()
        }
        self._stream.publish(weights, self._rounds)

    def policy_weights(self) -> Weights:
        return with_side(
            {name: each.policy_weights() for name, each in self._trainers.items()}, self._game
        )

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        for name, trainer in self._trainers.items():
            own = None if state is None else state.get("trainers", {}).get(name)
            trainer.start_from(of_side(weights, name, self._game), own)
        self._publish(None)

    def get_state(self) -> StateDict:
        return {
            "trainers": {name: each.get_state() for name, each in self._trainers.items()},
            "league": self._league and self._league.get_state(),
            "waiting": [
                {name: vars(each) for name, each in sample.items()} for sample in self._waiting
            ],
            "rounds": self._rounds,
            "rng": self._rng.bit_generator.state,
            "stream": self._stream.get_state(),
        }

    def set_state(self, state: StateDict) -> None:
        for name, trainer in self._trainers.items():
            trainer.set_state(state["trainers"][name])
        if self._league is not None:
            self._league.set_state(state["league"])
            self._metrics.rating = self._league.rating
        self._waiting = [{k: Unroll(**v) for k, v in sample.items()} for sample in state["waiting"]]
        self._rounds, self._rng.bit_generator.state = state["rounds"], state["rng"]
        self._publish(None)
        self._stream.set_state(state["stream"])
