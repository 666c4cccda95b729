"""The learner: paces the workers, learns from the replay, and keeps the curriculum."""

import dataclasses
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from kraal.errors import ActorsFailedError
from kraal.learning.schedules import Schedule
from kraal.pathfinding.curriculum import Curriculum
from kraal.pathfinding.replay_client import ReplayClient
from kraal.pathfinding.settings import ApexSettings
from kraal.pathfinding.update import QLearning
from kraal.pathfinding.worker import Rollout, Worker
from kraal.training import Run, SampleStream

log = logging.getLogger("kraal")

SLOT_PATIENCE_S = 10.0  # how long the replay waits for a slot before the workers give up theirs
MAX_UNDELIVERED = 20  # rollouts in a row that fail to reach a replay that is well


class ApexLearner:
    """It takes a worker's rollout only when it owes no updates, and that holds the workers back."""

    def __init__(self, run: Run) -> None:
        self._run, self._metrics = run, run.metrics
        self._settings: ApexSettings = run.settings
        self._replay = ReplayClient(run)
        self._algorithm = QLearning(run.settings, run.device)
        self._curriculum = Curriculum(run.settings)
        self._transitions_due = 0.0  # to learn from before the next rollout
        self._undelivered = self._earlier_restarts = 0
        self._stream: SampleStream | None = None
        self._pool_cleanup = run.cleanup.enter_context(ExitStack())
        self._generation = 0  # of the pool of workers
        self._set_metrics()

    def step(self) -> None:
        with self._metrics.stopwatch("waiting"):
            ready = self._replay.poll()
        self._metrics.set(replay_restarts=self._replay_restarts)
        self._start_or_stop_workers()
        if not ready or self._stream is None:
            return
        if self._transitions_due > 0 and self._warm:
            self._learn()
            return
        with self._metrics.stopwatch("transfer"):
            weights, version, replay = self.policy_weights(), self._algorithm.updates, self._replay
            levels = self._curriculum.levels
            self._stream.publish(weights, version, levels, replay.actor, replay.restarts)
        if (sample := self._stream.get()) is not None:
            self._metrics.add(policy_lag=self._algorithm.updates - sample.version)
            self._record(sample.data)
        else:
            with self._metrics.stopwatch("waiting"):
                self._replay.check()  # the workers may be waiting for one that hangs

    def _start_or_stop_workers(self) -> None:
        """Keep workers only while the replay has a slot, lest they take a cluster's last one."""
        waited = self._replay.waited_for_slot_s
        if waited is None and self._stream is None:
            run = dataclasses.replace(self._run, cleanup=self._pool_cleanup)
            self._run.pool = run.start_pool(Worker, self._generation)
            self._stream = SampleStream(run, self._run.pool, method="rollout")
            self._generation += 1
        elif (waited or 0) > SLOT_PATIENCE_S and (self._stream or not self._generation):
            log.warning(
                "The replay is waiting for a free slot (add one with xparl connect). "
                "No worker runs until it has one."
            )
            self._pool_cleanup.close()
            self._stream, self._run.pool, self._generation = None, None, self._generation + 1

    @property
    def _replay_restarts(self) -> int:
        return self._earlier_restarts + self._replay.restarts

    @property
    def _warm(self) -> bool:
        return self._replay.stored >= self._settings.learning_starts

    @property
    def _lr(self) -> float:
        settings = self._settings
        halvings = sum(self._algorithm.updates >= count for count in settings.lr_halvings)
        span = settings.total_steps if settings.lr_decay else None
        schedule = Schedule(settings.lr / 2**halvings, settings.total_steps, span)
        return schedule.at(self._metrics.steps, self._algorithm.updates)

    def _learn(self) -> None:
        with self._metrics.stopwatch("waiting"):
            batch = self._replay.sample()
        if batch is not None:
            with self._metrics.stopwatch("learning"):
                update = self._algorithm.update(batch, self._lr)
            self._replay.update(batch.ids, update.priorities)
            self._transitions_due -= update.transitions
            self._metrics.add(**update.metrics, batch_transitions=update.transitions)
            self._metrics.set(updates=self._algorithm.updates)

    def _record(self, rollout: Rollout) -> None:
        self._metrics.steps += rollout.steps
        if rollout.replay_restarts == self._replay.restarts:
            self._check_delivery(rollout)
            self._replay.stored += rollout.stored
        if self._warm:
            self._transitions_due += rollout.steps * self._settings.replay_ratio
        for level, solved in rollout.results:
            for opened in self._curriculum.record(level, solved):
                steps = f"{self._metrics.steps:,}"
                log.info("Level opens at step %s: team of %d, map side %d.", steps, *opened)
        self._set_metrics()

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

    def _set_metrics(self) -> None:
        self._metrics.set(**self._curriculum.get_metrics(), lr=self._lr)
        self._metrics.set(updates=self._algorithm.updates)
        if self._settings.stop_when_passed and self._curriculum.complete:
            self._run.finished = "every team size has passed on the largest map"

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return self._algorithm.policy_weights()

    def start_from(self, weights: Mapping[str, np.ndarray], state: object) -> None:
        self._algorithm.start_from(weights)

    def get_state(self) -> dict[str, Any]:
        return {
            "learning": self._algorithm.get_state(),
            "curriculum": self._curriculum.get_state(),
            "replay": self._replay.save(),
            "replay_restarts": self._replay_restarts,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._algorithm.set_state(state["learning"])
        self._curriculum.set_state(state["curriculum"])
        self._earlier_restarts = state["replay_restarts"]
        if state.get("replay"):
            self._replay.restore(state["replay"])
        self._set_metrics()
