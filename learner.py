"""The learner: takes the actors' samples, updates the model, and offers new weights."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from actor import Actor
from atari_agent import AtariAgent
from kraal.collect.unrolls import to_rows
from kraal.recipes.impala import Batcher
from kraal.training import Run, SampleStream


class Learner:
    """Kraal calls `step` until the run ends, and between steps it records and checkpoints."""

    def __init__(self, run: Run) -> None:
        self.config, self.settings, self.metrics = run.config, run.settings, run.metrics
        self.batcher = Batcher(run)
        self.stream = SampleStream(
            run,
            run.start_actors(Actor, pack_frames=self.batcher.pack_frames),
            queue_size=self.config["sample_queue_max_size"],
            metrics_interval=self.config["get_remote_metrics_interval"],
            prepare=self.batcher.prepare,
        )
        self.agent = AtariAgent.build(self.config, run.spaces, run.encoder, device=run.device)
        self.updates = 0
        self.metrics.set(updates=0)
        self.broadcast()

    def step(self) -> None:
        if (sample := self.stream.get()) is None:
            return
        self.samples_since_broadcast += 1
        with self.metrics.stopwatch("learning"):
            if self.settings.normalising(self.metrics.steps):
                self.agent.update_normaliser(sample.data.obs[sample.data.active])
            self.batcher.add(sample)
            if not self.batcher.ready:
                return
            while self.batcher.ready:
                self.learn(to_rows(self.batcher.take(self.updates)))
        if self.samples_since_broadcast >= self.config["params_broadcast_interval"]:
            self.broadcast()

    def learn(self, batch: dict[str, np.ndarray]) -> None:
        """`batch` has the keys of the actors' samples, with `raw_rewards` and `replayed`."""
        lr, bonus, clip_ratio = self.settings.coefficients(self.metrics.steps, self.updates)
        gamma = self.batcher.rewards.gamma
        for _ in range(self.config["epochs"]):
            figures = self.agent.learn(batch, lr, -bonus, gamma=gamma, clip_ratio=clip_ratio)
            self.metrics.add(**figures)
        self.updates += 1
        self.metrics.set(lr=lr, entropy_bonus=bonus, entropy_coeff=-bonus, clip_ratio=clip_ratio)
        self.metrics.set(gamma=gamma, updates=self.updates)

    def broadcast(self) -> None:
        with self.metrics.stopwatch("transfer"):
            self.stream.publish(self.policy_weights(), self.updates)
        self.samples_since_broadcast = 0

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return self.agent.get_weights()

    def start_from(self, weights: Mapping[str, np.ndarray], state: dict[str, Any] | None) -> None:
        self.agent.set_weights(weights)
        self.batcher.rewards.start_from(state)
        self.broadcast()

    def get_state(self) -> dict[str, Any]:
        return {
            **self.agent.alg.get_state(),
            **self.batcher.get_state(),
            "weights": self.policy_weights(),
            "updates": self.updates,
            "samples_since_broadcast": self.samples_since_broadcast,
            "stream": self.stream.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.agent.set_weights(state["weights"])
        self.agent.alg.set_state(state)
        self.batcher.set_state(state)
        self.updates = state["updates"]
        self.metrics.set(updates=self.updates)
        self.broadcast()
        self.samples_since_broadcast = state["samples_since_broadcast"]
        self.stream.set_state(state["stream"])
