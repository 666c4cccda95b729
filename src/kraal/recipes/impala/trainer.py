"""From IMPALA's samples to batches, and an update for each."""

import math

import numpy as np
from torch import Tensor

from kraal._types import StateDict, Weights
from kraal.algorithms.impala import Impala
from kraal.algorithms.impala_loss import Batch
from kraal.collect.record import Unroll
from kraal.models.actor_critic import ActorCritic
from kraal.models.weights import copy_weights, load_weights
from kraal.ops import mode
from kraal.ops.on_torch import upload
from kraal.recipes.impala.batcher import Batcher
from kraal.recipes.impala.settings import ImpalaSettings
from kraal.recipes.policy_gradient import Magnet, history_of, start_algorithm
from kraal.settings.groups import Coefficients
from kraal.training import Run

TIME_OUTS = 8  # for a graph, a batch has a multiple of this many


class ImpalaTrainer:
    def __init__(self, run: Run, batcher: Batcher | None = None) -> None:
        self.settings: ImpalaSettings = run.settings
        self.metrics, self.device = run.metrics, run.device
        self.batcher = batcher or Batcher(run, run.device)
        self.network = ActorCritic(run.spaces, self.settings, run.encoder)
        self.algorithm = start_algorithm(Impala, self.network, run)
        self._magnet, self.updates = Magnet(self.network, run), 0
        self._graphs = run.captures_graphs and run.device == "cpu" and self.network.memory is None
        self.metrics.set(updates=0)

    def train_on(self, unroll: Unroll) -> None:
        """For a learner that counts the steps itself."""
        unroll = self.batcher.prepare(unroll)
        self.observe(unroll)
        self.batcher.add_unroll(unroll, source=0)
        self.learn(self.batcher.ready)

    def observe(self, unroll: Unroll) -> None:
        if self.settings.normalising(self.metrics.steps):
            obs, active = unroll.obs, unroll.active
            rows = obs.reshape(-1, *obs.shape[2:]) if active.all() else obs[active]
            self.network.standardise.observe(rows)

    def learn(self, batches: int) -> None:
        with mode(self.algorithm, training=True):
            for _ in range(batches):
                now = self.settings.coefficients(self.metrics.steps, self.updates)
                batch = self._as_batch(self.batcher.take(self.updates), now)
                for _ in range(self.settings.epochs):
                    self.metrics.add(**self.algorithm.update(batch, now.lr))
                self.updates += 1
                self.metrics.set(**now._asdict(), entropy_coeff=-now.entropy_bonus)
                self.metrics.set(gamma=batch.gamma, updates=self.updates)

    def _as_batch(self, unroll: Unroll, now: Coefficients) -> Batch:
        def tensor(array: np.ndarray) -> Tensor:
            return upload(array, self.device).contiguous()

        places, final_obs = unroll.time_outs()
        if self._graphs and len(places):
            # Each number of them would need a graph of its own, and repeats change nothing.
            count = math.ceil(len(places) / TIME_OUTS) * TIME_OUTS
            chosen = np.resize(np.arange(len(places)), count)
            places, final_obs = places[chosen], final_obs[chosen]
        obs, history = tensor(unroll.obs), history_of(unroll, self.device)
        return Batch(
            obs=obs,
            actions=tensor(unroll.actions),
            behaviour_logits=tensor(unroll.extras["behaviour_logits"]),
            rewards=tensor(unroll.rewards),
            dones=tensor(unroll.dones),
            active=tensor(unroll.active),
            replayed=tensor(unroll.per_row["replayed"]),
            bootstrap_obs=tensor(unroll.bootstrap_obs),
            final_obs=tensor(final_obs),
            final_places=tensor(places),
            history=history,
            gamma=self.batcher.rewards.gamma,
            entropy_bonus=now.entropy_bonus,
            clip_ratio=now.clip_ratio,
            magnet=self._magnet.outputs(obs, history),
        )

    def policy_weights(self) -> Weights:
        return copy_weights(self.network)

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        load_weights(self.network, weights)
        self.batcher.rewards.start_from(state)

    def get_state(self) -> StateDict:
        return {
            **self.algorithm.get_state(),
            **self.batcher.get_state(),
            **self._magnet.get_state(),
            "weights": self.policy_weights(),
            "updates": self.updates,
        }

    def set_state(self, state: StateDict) -> None:
        load_weights(self.network, state["weights"])
        self.algorithm.set_state(state)
        self.batcher.set_state(state)
        self._magnet.set_state(state)
        self.updates = state["updates"]
        self.metrics.set(updates=self.updates)
