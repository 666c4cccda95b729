"""The learner: collects a rollout, works out its advantages, and trains on it for a few epochs."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kraal.algorithms import gpu
from kraal.algorithms.ppo import Batch, Ppo
from kraal.collect.env_worker import EnvWorker
from kraal.collect.lockstep import Lockstep
from kraal.errors import require_numbers
from kraal.learning.advantages import RewardScaler, explained_variance, gae, standardise
from kraal.learning.discount import Discount
from kraal.learning.schedules import linear_decay
from kraal.models.layers import mode
from kraal.models.weights import copy_weights, load_weights
from kraal.recipes.ppo.network import make_network
from kraal.recipes.ppo.rollout import Rollout
from kraal.recipes.ppo.settings import PpoSettings
from kraal.training import Run

SLICE_S = 0.5  # a slow rollout is collected in slices, so that the run can stop between them


class PpoLearner:
    """Its saved state is always that from before the current rollout, which can be taken again."""

    def __init__(self, run: Run) -> None:
        self.settings: PpoSettings = run.settings
        self.metrics = run.metrics
        self.envs = Lockstep(run, run.start_pool(EnvWorker), run.spaces)
        self.network = make_network(self.settings, run.spaces, run.encoder).to(run.device)
        self.ppo = Ppo(self.network, self.settings)
        gpu.set_precision(self.network, self.settings, run.spaces, run.device)
        gpu.capture_objective(self.ppo, self.network, self.settings, run.device)
        self.rng = np.random.default_rng([self.settings.seed, 0])
        self.rollout = Rollout(run, self.envs, self.network, self.rng)
        self.scale_rewards = RewardScaler(self.settings.gamma)
        self.discount = Discount(self.settings.gamma)
        self.updates = 0
        self._mark()

    def step(self) -> None:
        if not self.collect():
            return
        if self.rollout.taken.any():
            with self.metrics.stopwatch("learning"):
                self.learn(self.prepare())
        self.metrics.steps += int(self.rollout.taken.sum())
        self.metrics.add_report(self.envs.take_report())
        self.rollout.length = 0
        self._mark()

    def collect(self) -> bool:
        """Go on with the rollout for a moment, and say whether it is complete."""
        rollout, envs, exact = self.rollout, self.envs, self.settings.deterministic
        if rollout.length == 0 and not envs.assemble():
            return False
        pause_at = time.monotonic() + SLICE_S
        while not rollout.complete:
            rollout.extend()
            if exact and (not envs.live.all() or (rollout.complete and not envs.save_states())):
                self._rewind()
                return False
            if time.monotonic() >= pause_at:
                break
        return rollout.complete

    @torch.no_grad()
    def prepare(self) -> Batch:
        rollout, settings, tensor = self.rollout, self.settings, self.rollout.tensor
        rewards, values, taken = rollout.rewards, rollout.values, tensor(rollout.taken)
        if settings.scale_rewards:
            rewards = self.scale_rewards(rewards, rollout.dones, rollout.taken)
        if settings.fit_gamma:
            self.discount.observe(rollout.dones, rollout.truncated, rollout.taken)
        gamma = self.discount.gamma
        discounts = gamma * (taken & ~tensor(rollout.dones))
        # A step that was not taken pays its own value, so that the one before bootstraps from it.
        paid = torch.where(taken, tensor(rewards) + gamma * rollout.final_values, values[:-1])
        advantages = gae(paid, discounts, values, settings.gae_lambda)
        targets = advantages + values[:-1]
        self.metrics.add(explained_variance=explained_variance(advantages, targets))

        actions = tensor(rollout.actions)
        policy = self.network.action_head.distribution(torch.cat(rollout.outputs))
        log_probs = policy.log_prob(actions.flatten(0, 1)).view(taken.shape)
        advantages = standardise(advantages, taken.float())
        columns = [tensor(rollout.obs), actions, log_probs, values[:-1], advantages, targets]
        if self.network.lstm is None:
            places = tensor(np.flatnonzero(rollout.taken))
            return Batch(*(column.flatten(0, 1)[places].unsqueeze(1) for column in columns))
        hints, keep = self.network.hints.size, np.ones(rollout.dones.shape, np.float32)
        keep[1:] = ~rollout.dones[:-1]
        columns += [taken.float(), tensor(rollout.memories[..., :hints]), tensor(keep)]
        sequences = (column.transpose(0, 1).contiguous() for column in columns)
        return Batch._make([*sequences, tensor(rollout.memories[0, :, hints:])])

    def learn(self, batch: Batch) -> None:
        settings, limit = self.settings, self.settings.normalise_steps
        span = settings.lr_decay_steps and max(settings.lr_decay_steps, settings.total_steps)
        rate = settings.lr * linear_decay(self.metrics.steps, span)
        with mode(self.network, training=True):
            for minibatch in self.ppo.minibatches(batch, self.rng):
                self.metrics.add(**self.ppo.update(minibatch, rate))
                self.updates += 1
        if limit is None or self.metrics.steps < limit:
            self.network.standardise.observe(self.rollout.obs[self.rollout.taken])
        self.metrics.set(lr=rate, gamma=self.discount.gamma, updates=self.updates, policy_lag=0)

    def _mark(self) -> None:
        """Note where the next rollout starts. Collecting it changes no more than this."""
        self._weights = copy_weights(self.network)
        require_numbers(self._weights)
        self._start: dict[str, Any] = {
            "rng": self.rng.bit_generator.state,
            "memory": self.rollout.memory,
        }

    def _rewind(self) -> None:
        self.rng.bit_generator.state = self._start["rng"]
        self.rollout.memory, self.rollout.length = self._start["memory"], 0
        self.envs.rewind()

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return self._weights

    def start_from(
        self, weights: Mapping[str, np.ndarray], state: Mapping[str, Any] | None
    ) -> None:
        load_weights(self.network, weights)
        if state is not None:
            self.scale_rewards.set_state(_scaler_state(state), episodes_go_on=False)
        self._mark()

    def get_state(self) -> dict[str, Any]:
        return self._start | {
            "weights": self._weights,
            "optimiser": self.ppo.optimiser.get_state(),
            "updates": self.updates,
            "reward_scaler": self.scale_rewards.get_state(),
            "discount": self.discount.get_state(),
            "workers": self.envs.states,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        exact = self.settings.deterministic  # otherwise episodes start afresh
        load_weights(self.network, state["weights"])
        self.ppo.optimiser.set_state(state["optimiser"])
        self.scale_rewards.set_state(_scaler_state(state), episodes_go_on=exact)
        if "discount" in state:
            self.discount.set_state(state["discount"], episodes_go_on=exact)
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
        if exact:
            self.envs.states = state["workers"]
            self.rollout.memory = state.get("memory", self.rollout.memory)
        self._mark()


def _scaler_state(state: Mapping[str, Any]) -> Mapping[str, Any]:
    if "reward_scaler" in state:
        return state["reward_scaler"]
    return {"moments": state["return_moments"], "returns": {"0": state["returns"]}}  # format 1
