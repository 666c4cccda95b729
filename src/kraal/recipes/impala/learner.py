"""IMPALA's learner: takes the actors' samples, trains on them, and offers new weights."""

import numpy as np

from kraal._types import StateDict, Weights
from kraal.collect.inference import GroupedWorker, InferenceStream
from kraal.models.actor_critic import ActorCritic
from kraal.models.agent import NetworkCopy
from kraal.ops.devices import own_stream
from kraal.recipes.cloning import clone
from kraal.recipes.impala.actor import Actor
from kraal.recipes.impala.batcher import Batcher
from kraal.recipes.impala.trainer import ImpalaTrainer
from kraal.recipes.policy_gradient import placed
from kraal.training import Run, SampleStream


class ImpalaLearner(ImpalaTrainer):
    def __init__(self, run: Run) -> None:
        batcher = Batcher(run, run.device)
        self.stream = self._start_actors(run, batcher)
        super().__init__(run, batcher)
        self._broadcast()

    def _start_actors(self, run: Run, batcher: Batcher) -> SampleStream | InferenceStream:
        settings, prepare = run.settings, batcher.prepare
        queue_size, interval = settings.sample_queue_max_size, settings.get_remote_metrics_interval
        if settings.inference == "actors":
            pool = run.start_pool(Actor, batcher.pack_frames)
            return SampleStream(run, pool, "sample", queue_size, interval, prepare)
        pool = run.start_pool(GroupedWorker)
        agent = NetworkCopy(placed(ActorCritic(run.spaces, settings, run.encoder), run))
        rng = np.random.default_rng([settings.seed, 0, run.resume_count, run.first_actor])
        context = own_stream(run.device)
        return InferenceStream(run, pool, run.spaces, agent, rng, context, queue_size, prepare)

    def step(self) -> None:
        self.take_sample()
        if self.batcher.ready:
            self.learn(self.batcher.ready)

    def take_sample(self) -> None:
        if (sample := self.stream.get()) is None:
            return
        self._samples_since_broadcast += 1
        with self.metrics.stopwatch("learning"):
            self.observe(sample.data)
            self.batcher.add(sample)

    def learn(self, batches: int) -> None:
        with self.metrics.stopwatch("learning"):
            super().learn(batches)
        if self._samples_since_broadcast >= self.settings.params_broadcast_interval:
            with self.metrics.stopwatch("transfer"):
                self._broadcast()

    def _broadcast(self) -> None:
        self.stream.publish(self.policy_weights(), self.updates)
        self._samples_since_broadcast = 0

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        super().start_from(weights, state)
        self._broadcast()

    def take_demonstrations(self, run: Run) -> None:
        clone(self.network, self.batcher.rewards, run)
        self._broadcast()

    def get_state(self) -> StateDict:
        own = {"samples_since_broadcast": self._samples_since_broadcast}
        return super().get_state() | own | {"stream": self.stream.get_state()}

    def set_state(self, state: StateDict) -> None:
        super().set_state(state)
        self._broadcast()
        self._samples_since_broadcast = state["samples_since_broadcast"]
        self.stream.set_state(state["stream"])
