"""The learner: paces the workers, learns from the replay, and keeps the curriculum."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from kraal.learning.schedules import linear_decay
from kraal.recipes.apex.curriculum import Curriculum
from kraal.recipes.apex.replay_link import ReplayLink
from kraal.recipes.apex.settings import ApexSettings
from kraal.recipes.apex.update import QLearning
from kraal.recipes.apex.worker import Rollout, Worker
from kraal.training import Run, SampleStream
from kraal.training.errors import ActorsFailedError

log = logging.getLogger("kraal")

SLOT_PATIENCE_S = 10.0  # how long the replay waits for a slot before the workers give up theirs
MAX_UNDELIVERED = 20  # rollouts in a row that fail to reach a replay that is well


class ApexLearner:
    """It takes a worker's rollout only when it owes no updates, and that holds the workers back."""

    def __init__(self, run: Run) -> None:
        self._run, self._metrics = run, run.metrics
        self._settings: ApexSettings = run.settings
        self._replay = ReplayLink(run)
        self._learning = QLearning(run.config, run.device)
        self._curriculum = Curriculum(run.config)
        self._owed = 0.0  # transitions to learn from before the next rollout
        self._undelivered = 0
        self._stream: SampleStream | None = None
        self._crew, self._crews = run.cleanup.enter_context(ExitStack()), 0
        self._show()

    def step(self) -> None:
        with self._metrics.stopwatch("waiting"):
            ready = self._replay.poll()
        self._staff()
        if not ready or self._stream is None:
            return
        if self._owed > 0 and self._warm:
            self._learn()
            return
        with self._metrics.stopwatch("transfer"):
            where = self._curriculum.levels, self._replay.actor, self._replay.life
            self._stream.publish(self.policy_weights(), self._learning.updates, *where)
        if (sample := self._stream.get()) is not None:
            self._metrics.add(policy_lag=self._learning.updates - sample.version)
            self._account(sample.data)
        else:
            with self._metrics.stopwatch("waiting"):
                self._replay.check()  # the workers may be waiting for one that hangs

    def _staff(self) -> None:
        """Keep workers only while the replay has a slot, lest they take a cluster's last one."""
        waited = self._replay.waited_for_slot_s
        if waited is None and self._stream is None:
            run = dataclasses.replace(self._run, cleanup=self._crew)
            self._run.pool = run.start_actors(Worker, crew=self._crews)
            self._stream = SampleStream(run, self._run.pool, method="rollout")
            self._crews += 1
        elif waited is not None and waited > SLOT_PATIENCE_S and (self._stream or not self._crews):
            log.warning(
                "The replay is waiting for a free slot (add one with xparl connect). "
                "No worker runs until it has one."
            )
            self._crew.close()
            self._stream, self._run.pool, self._crews = None, None, self._crews + 1

    @property
    def _warm(self) -> bool:
        return self._replay.stored >= self._settings.warmup_steps

    @property
    def _lr(self) -> float:
        settings = self._settings
        halvings = sum(self._learning.updates >= count for count in settings.lr_halvings)
        span = settings.total_steps if settings.lr_decay else None
        return settings.lr * linear_decay(self._metrics.steps, span) / 2**halvings

    def _learn(self) -> None:
        with self._metrics.stopwatch("waiting"):
            batch = self._replay.take()
        if batch is not None:
            with self._metrics.stopwatch("learning"):
                lesson = self._learning.learn(batch, self._lr)
            self._replay.give(batch.ids, lesson.priorities)
            self._owed -= lesson.transitions
            self._metrics.add(**lesson.metrics, batch_transitions=lesson.transitions)
            self._metrics.set(updates=self._learning.updates)

    def _account(self, rollout: Rollout) -> None:
        self._metrics.steps += rollout.steps
        if rollout.replay_life == self._replay.life:
            self._check_delivery(rollout)
            self._replay.stored += rollout.stored
        if self._warm:
            self._owed += rollout.steps * self._settings.replay_ratio
        for level, solved in rollout.results:
            for opened in self._curriculum.record(level, solved):
                steps = f"{self._metrics.steps:,}"
                log.info("Level opens at step %s: team of %d, map side %d.", steps, *opened)
        self._show()

    def _check_delivery(self, rollout: Rollout) -> None:
        if rollout.stored:
            self._undelivered = 0
        elif rollout.failure and self._replay.check():
            self._undelivered += 1
            log.warning("A worker's episodes did not reach the replay. %s", rollout.failure)
            if self._undelivered >= MAX_UNDELIVERED:
                raise ActorsFailedError(
                    "The replay answers the learner, but not the workers. Let the cluster's "
                    "machines reach one another, or raise actor_timeout_s, and then resume."
                )

    def _show(self) -> None:
        self._metrics.set(**self._curriculum.get_metrics(), lr=self._lr)
        self._metrics.set(updates=self._learning.updates)
        if self._settings.stop_when_passed and self._curriculum.complete:
            self._run.finished = "every team size has passed on the largest map"

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return self._learning.policy_weights()

    def get_state(self) -> dict[str, Any]:
        return {"learning": self._learning.get_state(), "curriculum": self._curriculum.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._learning.set_state(state["learning"])
        self._curriculum.set_state(state["curriculum"])
        self._show()
