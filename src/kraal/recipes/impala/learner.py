"""IMPALA's learner: takes the actors' samples, updates the network, and offers new weights."""

import numpy as np
from torch import Tensor

from kraal._types import StateDict, Weights
from kraal.algorithms.impala import Impala
from kraal.algorithms.impala_loss import Batch
from kraal.collect.inference import GroupedWorker, InferenceStream
from kraal.collect.record import Unroll
from kraal.models.actor_critic import ActorCritic
from kraal.models.weights import copy_weights, load_weights
from kraal.ops import mode
from kraal.ops.devices import own_stream
from kraal.ops.on_torch import upload
from kraal.recipes.cloning import clone
from kraal.recipes.impala.actor import Actor, NetworkCopy
from kraal.recipes.impala.batcher import Batcher
from kraal.recipes.impala.settings import ImpalaSettings
from kraal.recipes.policy_gradient import history_of, placed, start_algorithm
from kraal.settings.groups import Coefficients
from kraal.training import Run, SampleStream


class ImpalaLearner:
    def __init__(self, run: Run) -> None:
        self.settings: ImpalaSettings = run.settings
        self.metrics, self.device = run.metrics, run.device
        self.batcher = Batcher(run, run.device)
        self.stream = self._start_actors(run)
        self.network = ActorCritic(run.spaces, self.settings, run.encoder)
        self.algorithm = start_algorithm(Impala, self.network, run)
        self.updates = 0
        self.metrics.set(updates=0)
        self._broadcast()

    def _start_actors(self, run: Run) -> SampleStream | InferenceStream:
        settings, prepare = self.settings, self.batcher.prepare
        queue_size, interval = settings.sample_queue_max_size, settings.get_remote_metrics_interval
        if settings.inference == "actors":
            pool = run.start_pool(Actor, self.batcher.pack_frames)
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
            if self.settings.normalising(self.metrics.steps):
                obs, active = sample.data.obs, sample.data.active
                self.network.standardise.observe(
                    obs.reshape(-1, *obs.shape[2:]) if active.all() else obs[active]
                )
            self.batcher.add(sample)

    def learn(self, batches: int) -> None:
        with self.metrics.stopwatch("learning"), mode(self.algorithm, training=True):
            for _ in range(batches):
                now = self.settings.coefficients(self.metrics.steps, self.updates)
                batch = self._as_batch(self.batcher.take(self.updates), now)
                for _ in range(self.settings.epochs):
                    self.metrics.add(**self.algorithm.update(batch, now.lr))
                self.updates += 1
                self.metrics.set(**now._asdict(), entropy_coeff=-now.entropy_bonus)
                self.metrics.set(gamma=batch.gamma, updates=self.updates)
        if self._samples_since_broadcast >= self.settings.params_broadcast_interval:
            with self.metrics.stopwatch("transfer"):
                self._broadcast()

    def _as_batch(self, unroll: Unroll, now: Coefficients) -> Batch:
        def tensor(array: np.ndarray) -> Tensor:
            return upload(array, self.device).contiguous()

        places, final_obs = unroll.time_outs()
        return Batch(
            obs=tensor(unroll.obs),
            actions=tensor(unroll.actions),
            behaviour_logits=tensor(unroll.extras["behaviour_logits"]),
            rewards=tensor(unroll.rewards),
            dones=tensor(unroll.dones),
            active=tensor(unroll.active),
            replayed=tensor(unroll.per_row["replayed"]),
            bootstrap_obs=tensor(unroll.bootstrap_obs),
            final_obs=tensor(final_obs),
            final_places=tensor(places),
            history=history_of(unroll, self.device),
            gamma=self.batcher.rewards.gamma,
            entropy_bonus=now.entropy_bonus,
            clip_ratio=now.clip_ratio,
        )

    def _broadcast(self) -> None:
        self.stream.publish(self.policy_weights(), self.updates)
        self._samples_since_broadcast = 0

    def policy_weights(self) -> Weights:
        return copy_weights(self.network)

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        load_weights(self.network, weights)
        self.batcher.rewards.start_from(state)
        self._broadcast()

    def take_demonstrations(self, run: Run) -> None:
        clone(self.network, self.batcher.rewards, run)
        self._broadcast()

    def get_state(self) -> StateDict:
        return {
            **self.algorithm.get_state(),
            **self.batcher.get_state(),
            "weights": self.policy_weights(),
            "updates": self.updates,
            "samples_since_broadcast": self._samples_since_broadcast,
            "stream": self.stream.get_state(),
        }

    def set_state(self, state: StateDict) -> None:
        load_weights(self.network, state["weights"])
        self.algorithm.set_state(state)
        self.batcher.set_state(state)
        self.updates = state["updates"]
        self.metrics.set(updates=self.updates)
        self._broadcast()
        self._samples_since_broadcast = state["samples_since_broadcast"]
        self.stream.set_state(state["stream"])
