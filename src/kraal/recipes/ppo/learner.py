"""The learner: collects a rollout, works out its advantages, and trains on it for a few epochs."""

import time

import numpy as np
import torch
from torch import Tensor

from kraal._types import StateDict, Weights
from kraal.algorithms.ppo import Batch, Ppo
from kraal.collect.env_worker import EnvWorker
from kraal.collect.lockstep import Lockstep
from kraal.collect.record import Unroll
from kraal.envs import Spaces
from kraal.errors import require_numbers
from kraal.learning.advantages import explained_variance, gae, standardise
from kraal.models.actor_critic import ActorCritic
from kraal.models.agent import NetworkAgent
from kraal.models.encoders import Encoder
from kraal.models.weights import copy_weights, load_weights
from kraal.ops import mode
from kraal.ops.on_torch import upload
from kraal.recipes.cloning import clone
from kraal.recipes.policy_gradient import Rewards, history_of, start_algorithm
from kraal.recipes.ppo.rollout import Rollout
from kraal.recipes.ppo.settings import PpoSettings
from kraal.settings.groups import Coefficients
from kraal.training import Run

SLICE_S = 0.5  # a slow rollout is collected in slices, so that the run can stop between them


def make_network(settings: PpoSettings, spaces: Spaces, encoder: Encoder | None) -> ActorCritic:
    value_gain = 0.1 if spaces.pixels or settings.dense_layer_norm else 1.0
    return ActorCritic(spaces, settings, encoder, value_gain=value_gain, values_train_memory=True)


class PpoLearner:
    """Its saved state is always that from before the current rollout, which can be taken again."""

    def __init__(self, run: Run) -> None:
        self.settings: PpoSettings = run.settings
        self.metrics, self.device = run.metrics, run.device
        self.envs = Lockstep(run, run.start_pool(EnvWorker), run.spaces)
        self.network = network = make_network(self.settings, run.spaces, run.encoder)
        self.algorithm = start_algorithm(Ppo, network, run)
        self.rng = np.random.default_rng([self.settings.seed, 0])
        # Values with a trunk of their own can wait for one pass over the whole rollout.
        agent = NetworkAgent(network, with_values=network.value_trunk is None)
        self.rollout = Rollout(run, self.envs, agent, self.rng)
        self.rewards = Rewards(run)
        self.updates = 0
        self._note_start()

    def step(self) -> None:
        if not self.collect():
            return
        unroll = self.rollout.finish()
        if unroll.active.any():
            with self.metrics.stopwatch("learning"):
                self.learn(unroll)
        self.metrics.steps += int(unroll.active.sum())
        for report in self.envs.take_reports():
            self.metrics.add_report(report)
        self.rollout.begin(self.rollout.state)
        self._note_start()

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

    def learn(self, unroll: Unroll) -> None:
        now = self.settings.coefficients(self.metrics.steps, self.updates)
        batch = self.prepare(unroll, now)
        with mode(self.algorithm, training=True):
            for minibatch in self.algorithm.minibatches(batch, self.rng):
                self.metrics.add(**self.algorithm.update(minibatch, now.lr))
                self.updates += 1
        if self.settings.normalising(self.metrics.steps):
            self.network.standardise.observe(unroll.obs[unroll.active])
        self.metrics.set(**now._asdict(), gamma=self.rewards.gamma)
        self.metrics.set(updates=self.updates, policy_lag=0)

    @torch.no_grad()
    def prepare(self, unroll: Unroll, now: Coefficients) -> Batch:
        """Work out the advantages and the targets of a whole rollout."""
        tensor, active = self._tensor, self._tensor(unroll.active)
        obs, actions = tensor(unroll.obs), tensor(unroll.actions)
        rewards, gamma = tensor(self.rewards.take_in(unroll)), self.rewards.gamma
        values, final_values = self._values(unroll, obs)
        discounts = gamma * (active & ~tensor(unroll.dones))
        # A step that was not taken pays its own value, so that the one before bootstraps from it.
        paid = torch.where(active, rewards + gamma * final_values, values[:-1])
        advantages = gae(paid, discounts, values, self.settings.gae_lambda)
        targets = advantages + values[:-1]
        self.metrics.add(explained_variance=explained_variance(advantages[active], targets[active]))

        outputs = tensor(unroll.extras["behaviour_logits"]).flatten(0, 1)
        log_probs = self.network.action_head.distribution(outputs).log_prob(actions.flatten(0, 1))
        advantages = standardise(advantages, active.float())
        steps = [
            obs,
            actions,
            rewards,
            log_probs.view(active.shape),
            values[:-1],
            advantages,
            targets,
        ]
        history, weights = history_of(unroll, self.device), active.float()
        if history is None:
            places = tensor(np.flatnonzero(unroll.active))
            steps = [each.flatten(0, 1)[places].unsqueeze(0) for each in steps]
        return Batch._make(
            [
                *steps,
                None if history is None else weights,
                history,
                now.entropy_bonus,
                now.clip_ratio,
            ]
        )

    def _values(self, unroll: Unroll, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Return [T + 1, B], whose last row bootstraps, and [T, B] with those after time-outs."""
        network, rollout, tensor = self.network, self.rollout, self._tensor

        def values_of(obs: np.ndarray, state: np.ndarray) -> Tensor:
            if network.memory is None:
                return network.value(tensor(obs))
            return network(tensor(obs), tensor(state)).values

        if "values" in unroll.extras:
            values = tensor(unroll.extras["values"])
        elif network.memory is None:
            values = network.value(obs.flatten(0, 1))
        else:
            values = network(obs.flatten(0, 1), history_of(unroll, self.device)).values
        last = values_of(unroll.bootstrap_obs, rollout.state)
        final_values = torch.zeros(unroll.dones.size, device=self.device)
        places, final_obs = unroll.time_outs()
        if len(places):
            states = np.stack([state for _, state in sorted(rollout.final_states.items())])
            final_values[tensor(places)] = values_of(final_obs, states)
        shape = unroll.dones.shape
        return torch.cat([values.view(shape), last[None]]), final_values.view(shape)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def _note_start(self) -> None:
        """Note where the next rollout starts. Collecting it changes no more than this."""
        self._weights = copy_weights(self.network)
        require_numbers(self._weights)
        self._start: StateDict = {"rng": self.rng.bit_generator.state, "memory": self.rollout.state}

    def _rewind(self) -> None:
        self.rng.bit_generator.state = self._start["rng"]
        self.rollout.begin(self._start["memory"])
        self.envs.rewind()

    def policy_weights(self) -> Weights:
        return self._weights

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        load_weights(self.network, weights)
        self.rewards.start_from(state)
        self._note_start()

    def take_demonstrations(self, run: Run) -> None:
        clone(self.network, self.rewards, run)
        self._note_start()

    def get_state(self) -> StateDict:
        return {
            **self._start,
            **self.algorithm.get_state(),
            **self.rewards.get_state(),
            "weights": self._weights,
            "updates": self.updates,
            "workers": self.envs.states,
        }

    def set_state(self, state: StateDict) -> None:
        load_weights(self.network, state["weights"])
        self.algorithm.set_state(state)
        self.rewards.set_state(state)
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
        if self.settings.deterministic:  # otherwise episodes start afresh
            self.envs.states = state["workers"]
            self.rollout.begin(state["memory"])
        self._note_start()
