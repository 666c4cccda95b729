"""The learner: takes the actors' samples, updates the network, and offers new weights."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from actor import Actor
from atari_agent import AtariAgent
from kraal.algorithms import gpu
from kraal.collect import unrolls
from kraal.collect.inference import GroupedWorker, InferenceStream
from kraal.learning.advantages import RewardScaler
from kraal.learning.discount import Discount
from kraal.learning.schedules import linear_decay, piecewise
from kraal.replay.batches import BatchReplay
from kraal.training import Run, SampleStream


class Learner:
    def __init__(self, run: Run) -> None:
        self.config = config = run.config
        self.metrics = run.metrics
        self.stream = self.start_actors(run)
        self.agent = self.build_agent(run)
        self.backend = self.agent.alg.backend
        if config["framework"] == "torch":
            gpu.capture_objective(self.agent.alg, self.agent.alg.model, run.settings, run.device)
        self.upload = self.backend.uploader(run.device)
        self.scale_rewards = RewardScaler(config["gamma"])
        self.discount = Discount(config["gamma"])
        self.join = partial(unrolls.join, concatenate=self.backend.concatenate)
        self.replay = BatchReplay(config["replay_size"] // run.settings.train_batch_size, self.join)
        self.updates = 0
        self.samples_since_broadcast = 0
        self.pending: list[unrolls.Batch] = []  # taken, but not yet a whole batch
        self.metrics.set(updates=0)
        self.broadcast()

    def start_actors(self, run: Run) -> SampleStream | InferenceStream:
        config = self.config
        options = {"queue_size": config["sample_queue_max_size"], "prepare": self.prepare}
        if config["inference"] == "learner":  # then actor.py has no part in the run
            pool, agent = run.start_pool(GroupedWorker), self.build_agent(run)
            context = gpu.own_stream(run.device)
            return InferenceStream(run, pool, run.spaces, agent, context, **options)
        pack_frames = not run.local if config["pack_frames"] is None else config["pack_frames"]
        pool = run.start_actors(Actor, pack_frames=pack_frames)
        interval = config["get_remote_metrics_interval"]
        return SampleStream(run, pool, metrics_interval=interval, **options)

    def build_agent(self, run: Run) -> AtariAgent:
        sizes = run.spaces.obs_shape, run.spaces.act_dim
        seed = [run.settings.seed, 0, run.resume_count, run.first_actor]
        agent = AtariAgent.build(self.config, *sizes, seed, run.spaces, run.encoder)
        agent.alg.backend.place(agent.alg.model, run.device)
        if self.config["framework"] == "torch":
            gpu.set_precision(agent.alg.model, run.settings, run.spaces, run.device)
        return agent

    def prepare(self, data: Mapping[str, Any]) -> unrolls.Batch:
        """Unpack a sample and copy its observations to the GPU, if any, while updates go on."""
        batch = unrolls.unpack(data)
        batch.setdefault("active", np.ones(len(batch["actions"]), bool))  # all are steps
        return batch | {"obs": self.upload(batch["obs"])}

    def step(self) -> None:
        self.take_sample()
        if self.batches_ready:
            self.learn(self.batches_ready)

    def take_sample(self) -> None:
        sample = self.stream.get()
        if sample is None:
            return
        batch = sample.data
        shape = (-1, self.config["sample_batch_steps"])
        self.metrics.steps += int(batch["active"].sum())
        self.samples_since_broadcast += 1
        count = len(batch["actions"]) // shape[1]
        batch.setdefault("policy_version", np.full(count, sample.version))  # PARL's actor has none
        rewards, dones, active = (batch[k].reshape(shape).T for k in ("rewards", "dones", "active"))
        if self.config["fit_gamma"] and "truncated" in batch:
            self.discount.observe(dones, batch["truncated"].reshape(shape).T, active, sample.actor)
        if self.config["scale_rewards"]:
            scaled = self.scale_rewards(rewards, dones, active, source=sample.actor)
            batch["scaled_rewards"] = scaled.T.ravel()

        with self.metrics.stopwatch("learning"):
            self.observe(batch["obs"])
            if self.metrics.steps > self.config["learning_starts"]:
                self.pending.append(batch)

    @property
    def batches_ready(self) -> int:
        return sum(len(each["actions"]) for each in self.pending) // self.config["train_batch_size"]

    def learn(self, batches: int) -> None:
        with self.metrics.stopwatch("learning"):
            self.learn_whole_batches(batches)
        if self.samples_since_broadcast >= self.config["params_broadcast_interval"]:
            with self.metrics.stopwatch("transfer"):
                self.broadcast()

    def observe(self, obs: Any) -> None:
        standardise = getattr(self.agent.alg.model, "standardise", None)
        limit = self.config["normalise_steps"]
        if standardise is not None and (limit is None or self.metrics.steps - len(obs) < limit):
            standardise.observe(obs)

    def learn_whole_batches(self, count: int) -> None:
        config, size = self.config, self.config["train_batch_size"]
        for _ in range(count):
            waiting = self.join(self.pending)
            batch, rest = unrolls.split(waiting, size, config["sample_batch_steps"])
            self.pending = [rest] if len(rest["actions"]) else []

            rate = piecewise(config["lr_scheduler"], self.updates)
            rate *= linear_decay(self.metrics.steps, config["lr_decay_steps"])
            entropy_coeff = piecewise(config["entropy_coeff_scheduler"], self.updates)
            entropy_coeff *= linear_decay(self.metrics.steps, config["entropy_decay_steps"], 0.15)
            rows = self.replay.extend(batch, np.random.default_rng([config["seed"], self.updates]))
            gamma = self.discount.gamma
            for _ in range(config["epochs"]):
                self.metrics.add(**self.agent.learn(rows | {"gamma": gamma}, rate, entropy_coeff))
            self.metrics.add(policy_lag=self.updates - batch["policy_version"].mean())
            self.updates += 1
            self.metrics.set(
                lr=rate, entropy_coeff=entropy_coeff, gamma=gamma, updates=self.updates
            )

    def broadcast(self) -> None:
        self.stream.publish(self.policy_weights(), self.updates)
        self.samples_since_broadcast = 0

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return self.agent.get_weights()

    def start_from(
        self, weights: Mapping[str, np.ndarray], state: Mapping[str, Any] | None
    ) -> None:
        self.agent.set_weights(weights)
        if state is not None and "reward_scaler" in state:
            self.scale_rewards.set_state(state["reward_scaler"], episodes_go_on=False)
        self.broadcast()

    def get_state(self) -> dict[str, Any]:
        def stored(batches: Iterable[unrolls.Batch]) -> list[unrolls.Batch]:
            return [each | {"obs": self.backend.to_numpy(each["obs"])} for each in batches]

        return {
            "weights": self.policy_weights(),
            **self.agent.alg.get_state(),
            "reward_scaler": self.scale_rewards.get_state(),
            "discount": self.discount.get_state(),
            "updates": self.updates,
            "samples_since_broadcast": self.samples_since_broadcast,
            "pending": stored(self.pending),
            "replay": stored(self.replay.batches if self.config["deterministic"] else ()),
            "stream": self.stream.get_state(),
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.agent.set_weights(state["weights"])
        self.agent.alg.set_state(state)
        if "reward_scaler" in state:
            self.scale_rewards.set_state(state["reward_scaler"], self.config["deterministic"])
        if "discount" in state:
            self.discount.set_state(state["discount"], self.config["deterministic"])
        self.updates = state["updates"]
        self.metrics.set(updates=self.updates)
        self.pending = [self.prepare(batch) for batch in state["pending"]]
        self.replay.batches.extend(map(self.prepare, state.get("replay", ())))
        self.broadcast()
        self.samples_since_broadcast = state["samples_since_broadcast"]
        self.stream.set_state(state["stream"])
