"""The learner: collects a rollout, works out its advantages, and trains on it for a few epochs."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from kraal.learning._torch_weights import copy_weights, load_weights
from kraal.learning.advantages import gae, running_returns, scale_rewards, standardise
from kraal.learning.moments import Moments, add_batch
from kraal.learning.ppo import policy_loss, value_loss
from kraal.learning.schedules import linear_decay
from kraal.learning.torch_backend import Optimiser, to_numpy
from kraal.recipes.ppo.fleet import Fleet
from kraal.recipes.ppo.network import ActorCritic
from kraal.recipes.ppo.rollout import Rollout
from kraal.recipes.ppo.settings import PpoSettings
from kraal.training import Run

SLICE_S = 0.5  # a slow rollout is collected in slices, so that the run can stop between them


class Batch(NamedTuple):
    """The steps that were taken, a row each."""

    places: np.ndarray  # in the rollout's inputs
    actions: np.ndarray
    log_probs: np.ndarray
    values: np.ndarray
    advantages: np.ndarray
    targets: np.ndarray


class PpoLearner:
    """Its saved state is always that from before the current rollout, which can be taken again."""

    def __init__(self, run: Run) -> None:
        self.settings: PpoSettings = run.settings
        self.metrics, self.device = run.metrics, run.device
        self.fleet = Fleet(run)
        self.network = ActorCritic(run.config, run.spaces).to(run.device)
        self.optimiser = Optimiser(
            self.network, "adam", self.settings.optimizer_epsilon, self.settings.max_grad_norm
        )
        self.rng = np.random.default_rng([self.settings.seed, 0])
        self.rollout = Rollout(run, self.fleet, self.network, self.rng)
        self.returns = np.zeros(len(self.fleet.live))  # discounted, of the episodes under way
        self.return_moments = Moments(np.zeros(()), np.ones(()), 0)
        self.updates = 0
        self._settle()

    def step(self) -> None:
        if not self.collect():
            return
        if self.rollout.taken.any():
            # Overflow ends in one clear error, so NumPy need not warn on the way there.
            with self.metrics.stopwatch("learning"), np.errstate(over="ignore", invalid="ignore"):
                self.learn(self.prepare())
        self.metrics.steps += int(self.rollout.taken.sum())
        self.metrics.add_report(self.fleet.take_report())
        self.rollout.length = 0
        self._settle()

    def collect(self) -> bool:
        """Go on with the rollout for a moment, and say whether it is complete."""
        rollout, fleet, exact = self.rollout, self.fleet, self.settings.deterministic
        if rollout.length == 0 and not fleet.assemble():
            return False
        pause_at = time.monotonic() + SLICE_S
        while not rollout.complete:
            rollout.extend()
            if exact and (not fleet.live.all() or (rollout.complete and not fleet.save_states())):
                self._rewind()
                return False
            if time.monotonic() >= pause_at:
                break
        return rollout.complete

    def prepare(self) -> Batch:
        rollout, settings = self.rollout, self.settings
        taken, values = rollout.taken, rollout.values
        discounts = np.where(taken & ~rollout.dones, settings.gamma, 0).astype(np.float32)
        rewards = rollout.rewards
        if settings.scale_rewards:
            returns, self.returns = running_returns(rewards, discounts, self.returns)
            self.return_moments = add_batch(self.return_moments, returns[taken])
            rewards = scale_rewards(rewards, float(self.return_moments.variance))
        rewards = rewards + settings.gamma * rollout.final_values
        # A step that was not taken pays its own value, so that the one before bootstraps from it.
        rewards = np.where(taken, rewards, values[:-1])
        advantages = gae(rewards, discounts, values, settings.gae_lambda)[taken]
        targets = advantages + values[:-1][taken]
        if spread := targets.var():
            self.metrics.add(explained_variance=1 - advantages.var() / spread)
        actions = rollout.actions[taken]
        log_probs = self.network.terms(rollout.outputs[taken], actions).log_probs
        places = np.flatnonzero(taken)
        return Batch(
            places, actions, log_probs, values[:-1][taken], standardise(advantages), targets
        )

    def learn(self, batch: Batch) -> None:
        settings, rows = self.settings, len(batch.places)
        span = settings.lr_decay_steps and max(settings.lr_decay_steps, settings.total_steps)
        rate = settings.lr * linear_decay(self.metrics.steps, span)
        count = math.ceil(rows / settings.train_batch_size)
        for _ in range(settings.epochs):
            log_ratios = np.concatenate(
                [
                    self.update(Batch(*(column[chosen] for column in batch)), rate)
                    for chosen in np.array_split(self.rng.permutation(rows), count)
                ]
            )
        changes = np.expm1(log_ratios)
        clipped = np.abs(changes) > settings.clip_ratio
        self.metrics.add(kl=(changes - log_ratios).mean(), clip_fraction=clipped.mean())
        self.metrics.set(lr=rate, updates=self.updates, policy_lag=0)

    def update(self, batch: Batch, rate: float) -> np.ndarray:
        """Take one gradient step. Return each action's log-ratio to the acting policy before it."""
        settings, network = self.settings, self.network
        inputs = self.rollout.inputs[self._tensor(batch.places)]
        outputs, values = network.outputs_and_values(inputs)
        terms = network.terms(to_numpy(outputs), batch.actions)
        log_ratios = terms.log_probs - batch.log_probs
        pi_loss, d_log_probs = policy_loss(log_ratios, batch.advantages, settings.clip_ratio)
        value_clip = settings.clip_ratio if settings.clip_value else math.inf
        vf_loss, d_values = value_loss(to_numpy(values), batch.values, batch.targets, value_clip)
        total = pi_loss + settings.vf_loss_coeff * vf_loss - settings.entropy_bonus * terms.entropy
        if not math.isfinite(total):
            raise FloatingPointError(f"The loss is {total}")

        # The sum of each head times the loss's gradient for it has the same gradient as the loss.
        heads = [values, outputs.flatten(), *([] if network.log_std is None else [network.log_std])]
        slopes = [
            settings.vf_loss_coeff * d_values,
            *terms.backward(d_log_probs, -settings.entropy_bonus),
        ]
        self.optimiser.minimise(torch.cat(heads) @ self._tensor(np.concatenate(slopes, None)), rate)
        self.updates += 1
        self.metrics.add(total_loss=total, pi_loss=pi_loss, vf_loss=vf_loss, entropy=terms.entropy)
        return log_ratios

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def _settle(self) -> None:
        """Note all that collecting a rollout changes. The normaliser is among the weights."""
        self._settled: dict[str, Any] = {
            "weights": copy_weights(self.network),
            "rng": self.rng.bit_generator.state,
        }

    def _rewind(self) -> None:
        load_weights(self.network, self._settled["weights"])
        self.rng.bit_generator.state = self._settled["rng"]
        self.fleet.rewind()
        self.rollout.length = 0

    def policy_weights(self) -> Mapping[str, np.ndarray]:
        return self._settled["weights"]

    def get_state(self) -> dict[str, Any]:
        mean, variance, samples = self.return_moments
        return self._settled | {
            "optimiser": self.optimiser.get_state(),
            "updates": self.updates,
            "return_moments": [float(mean), float(variance), samples],
            "returns": self.returns,
            "workers": self.fleet.states,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._settled = {key: state[key] for key in self._settled}
        self.optimiser.set_state(state["optimiser"])
        self.updates = state["updates"]
        mean, variance, samples = state["return_moments"]
        self.return_moments = Moments(np.array(mean), np.array(variance), samples)
        if self.settings.deterministic:  # otherwise episodes start afresh
            self.returns, self.fleet.states = state["returns"], state["workers"]
        self._rewind()
