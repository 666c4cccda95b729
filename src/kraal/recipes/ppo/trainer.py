"""From a rollout to its advantages, and a few epochs of updates on them."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from kraal._types import StateDict, Weights
from kraal.algorithms.ppo import Batch, Ppo
from kraal.collect.record import Unroll
from kraal.envs import Spaces
from kraal.learning.advantages import explained_variance, gae, standardise
from kraal.models.actor_critic import ActorCritic
from kraal.models.encoders import Encoder
from kraal.models.weights import copy_weights, load_weights
from kraal.ops import mode
from kraal.ops.on_torch import to_numpy, upload
from kraal.recipes.policy_gradient import Magnet, Rewards, history_of, start_algorithm
from kraal.recipes.ppo.settings import PpoSettings
from kraal.settings.groups import Coefficients
from kraal.training import Run


def make_network(settings: PpoSettings, spaces: Spaces, encoder: Encoder | None) -> ActorCritic:
    value_gain = 0.1 if spaces.pixels or settings.dense_layer_norm else 1.0
    return ActorCritic(spaces, settings, encoder, value_gain=value_gain, values_train_memory=True)


class PpoTrainer:
    def __init__(self, run: Run) -> None:
        self.settings: PpoSettings = run.settings
        self.metrics, self.device = run.metrics, run.device
        self.network = make_network(self.settings, run.spaces, run.encoder)
        self.algorithm = start_algorithm(Ppo, self.network, run)
        self.rng = np.random.default_rng([self.settings.seed, 0])
        self.rewards, self._magnet = Rewards(run), Magnet(self.network, run)
        self.updates = 0

    def train_on(self, unroll: Unroll) -> None:
        now = self.settings.coefficients(self.metrics.steps, self.updates)
        batch = self.prepare(unroll, now)
        varies = unroll.from_game or not unroll.active.all()
        with mode(self.algorithm, training=True):
            for minibatch in self.algorithm.minibatches(batch, self.rng, varies):
                self.metrics.add(**self.algorithm.update(minibatch, now.lr))
                self.updates += 1
        if self.settings.normalising(self.metrics.steps):
            self.network.standardise.observe(unroll.obs[unroll.active])
        self.metrics.set(**now._asdict(), gamma=self.rewards.gamma, updates=self.updates)

    @torch.no_grad()
    def prepare(self, unroll: Unroll, now: Coefficients) -> Batch:
        """Work out the advantages and the targets of a whole rollout."""
        tensor, active = self._tensor, unroll.active
        obs, actions, history = (
            tensor(unroll.obs),
            tensor(unroll.actions),
            history_of(unroll, self.device),
        )
        rewards, gamma = self.rewards.take_in(unroll), np.float32(self.rewards.gamma)
        values, final_values = self._values(unroll, obs)
        discounts = gamma * (active & ~unroll.dones)
        # A step that was not taken pays its own value, so that the one before bootstraps from it.
        paid = np.where(active, rewards + gamma * final_values, values[:-1])
        advantages = gae(paid, discounts, values, self.settings.gae_lambda)
        targets = advantages + values[:-1]
        self.metrics.add(explained_variance=explained_variance(advantages[active], targets[active]))

        outputs = tensor(unroll.extras["behaviour_logits"]).flatten(0, 1)
        log_probs = self.network.action_head.distribution(outputs).log_prob(actions.flatten(0, 1))
        weights = active.astype(np.float32)
        steps: Mapping[str, Tensor | None] = {
            "obs": obs,
            "actions": actions,
            "rewards": tensor(rewards),
            "log_probs": log_probs.view(active.shape),
            "values": tensor(values[:-1]),
            "advantages": tensor(standardise(advantages, weights)),
            "targets": tensor(targets),
            "active": None if history is None else tensor(weights),
            "magnet": self._magnet.outputs(obs, history),
        }
        if history is None:
            places = slice(None) if active.all() else tensor(np.flatnonzero(active))
            steps = {k: v if v is None else v.flatten(0, 1)[places][None] for k, v in steps.items()}
        scheduled = {"entropy_bonus": now.entropy_bonus, "clip_ratio": now.clip_ratio}
        return Batch(**steps, history=history, **scheduled)  # type: ignore[arg-type]

    def _values(self, unroll: Unroll, obs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return [T + 1, B], whose last row bootstraps, and [T, B] with those after time-outs."""
        network, tensor, shape = self.network, self._tensor, unroll.dones.shape
        places, final_obs = unroll.time_outs()
        final_values, history = np.zeros(shape, np.float32), history_of(unroll, self.device)
        if history is None:
            known = unroll.extras.get("values")
            values = network.value(obs.flatten(0, 1)) if known is None else known
            after = to_numpy(
                network.value(tensor(np.concatenate([unroll.bootstrap_obs, final_obs])))
            )
            last, final_values.flat[places] = np.split(after, [unroll.rows])
        else:
            assert network.memory is not None
            _, values, features, core_state = network(obs.flatten(0, 1), history)
            state = network.memory.next_state(core_state, history.actions[-1], history.rewards[-1])
            last = to_numpy(network(tensor(unroll.bootstrap_obs), state).values)
            # Each of these takes a pass of its own through the memory.
            for some in np.array_split(np.arange(len(places)), max(1, len(places) // unroll.rows)):
                if len(some):
                    found = network.values_after(
                        tensor(final_obs[some]), tensor(places[some]), features, history
                    )
                    final_values.flat[places[some]] = to_numpy(found)
        return np.concatenate([to_numpy(values).reshape(shape), last[None]]), final_values

    def _tensor(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def policy_weights(self) -> Weights:
        return copy_weights(self.network)

    def start_from(self, weights: Weights, state: StateDict | None) -> None:
        load_weights(self.network, weights)
        self.rewards.start_from(state)

    def get_state(self) -> StateDict:
        return {
            **self.algorithm.get_state(),
            **self.rewards.get_state(),
            **self._magnet.get_state(),
            "weights": self.policy_weights(),
            "updates": self.updates,
            "rng": self.rng.bit_generator.state,
        }

    def set_state(self, state: StateDict) -> None:
        load_weights(self.network, state["weights"])
        self.algorithm.set_state(state)
        self.rewards.set_state(state)
        self._magnet.set_state(state)
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]
