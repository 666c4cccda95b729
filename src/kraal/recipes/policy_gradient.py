"""What the learners of PPO and IMPALA share: setting up an algorithm, and the rewards to learn."""

import copy
import math
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from kraal._names import is_own_encoder
from kraal._types import StateDict
from kraal.algorithms.base import PolicyGradient, build
from kraal.collect.record import Unroll
from kraal.learning.advantages import RewardScaler, scale_rewards
from kraal.learning.discount import Discount
from kraal.learning.novelty import Novelty
from kraal.models.actor_critic import ActorCritic
from kraal.models.memory import History
from kraal.models.weights import copy_weights, load_weights
from kraal.ops.devices import uses_bfloat16
from kraal.ops.on_torch import to_numpy, upload
from kraal.settings.groups import PolicyGradientSettings
from kraal.training import Run

Subclass = TypeVar("Subclass", bound=PolicyGradient)


def placed(network: ActorCritic, run: Run) -> ActorCritic:
    """Put the network on the learner's device, in the precision that suits it there."""
    settings = run.settings
    gains = run.device != "cpu" and run.spaces.pixels and not is_own_encoder(settings.encoder)
    if gains or settings.precision != "auto":
        network.bfloat16_trunk = uses_bfloat16(settings.precision, run.device)
    return network.to(run.device)


def start_algorithm(base: type[Subclass], network: ActorCritic, run: Run) -> Subclass:
    algorithm = build(base, run.settings.algorithm, placed(network, run), run.settings)
    algorithm.start(run.device, run.captures_graphs)
    return algorithm


def history_of(unroll: Unroll, device: str) -> History | None:
    if not unroll.state.size:
        return None
    rewards = unroll.extras.get("raw_rewards", unroll.rewards)  # as the agent saw them
    arrays = unroll.state, unroll.actions, rewards, unroll.dones
    return History._make(upload(array, device) for array in arrays)


class Magnet:
    """A copy of the policy, which the loss pulls the policy towards, and which is renewed at times.

    Each stretch between renewals has one equilibrium, to which learning converges, and those lead
    to the game's own (Sokota et al. 2023, arXiv:2206.05825; Yu et al. 2025, arXiv:2510.18183).
    """

    def __init__(self, network: ActorCritic, run: Run) -> None:
        self._network, self._metrics = network, run.metrics
        self._copy = copy.deepcopy(network) if run.settings.magnet_weight else None
        self._interval, self._renewals = run.settings.magnet_interval_steps, -1

    @torch.no_grad()
    def outputs(self, obs: Tensor, history: History | None) -> Tensor | None:  # [T, B, P]
        if self._copy is None:
            return None
        if (due := self._metrics.steps // self._interval) > self._renewals:
            self._copy.load_state_dict(self._network.state_dict())
            self._renewals = due
        rows = obs.flatten(0, 1)
        outputs = self._copy.policy(rows) if history is None else self._copy(rows, history).outputs
        return outputs.unflatten(0, obs.shape[:2])

    def get_state(self) -> StateDict:
        return {} if self._copy is None else {"magnet": [self._renewals, copy_weights(self._copy)]}

    def set_state(self, state: StateDict) -> None:
        if self._copy is not None:
            self._renewals, weights = state["magnet"]
            load_weights(self._copy, weights)


class Rewards:
    """The scale of rewards, the discount and any bonus, all of which follow the episodes so far."""

    def __init__(self, run: Run) -> None:
        settings: PolicyGradientSettings = run.settings
        self._settings, self._spaces, self._metrics = settings, run.spaces, run.metrics
        self.scaler, self._discount = RewardScaler(settings.gamma), Discount(settings.gamma)
        self._novelty = None
        if settings.exploration_bonus:
            size = sum(math.prod(part.shape) for part in run.spaces.inputs)
            self._novelty = Novelty(size, settings.seed)

    @property
    def gamma(self) -> float:
        return self._discount.gamma

    def observe(self, unroll: Unroll, source: int) -> None:
        """Fit the discount and the scale. A source's unrolls continue one another."""
        if self._settings.fit_gamma and unroll.from_game:
            self._discount.add_ages(unroll.extras["ages"], unroll.truncated)
        elif self._settings.fit_gamma:
            self._discount.observe(unroll.dones, unroll.truncated, unroll.active, source)
        if self._settings.scale_rewards and unroll.from_game:
            self.scaler.add_returns(unroll.extras["returns"].ravel())
        elif self._settings.scale_rewards:
            self.scaler.observe(unroll.rewards, unroll.dones, unroll.active, source)

    def take_in(self, unroll: Unroll, source: int = 0) -> np.ndarray:  # [T, B]
        """`observe` it, and return the rewards to learn from."""
        self.observe(unroll, source)
        rewards = unroll.rewards
        if self._settings.scale_rewards:
            rewards = scale_rewards(rewards, self.scaler.variance)
        return rewards if self._novelty is None else rewards + self._bonus(unroll, source)

    def _bonus(self, unroll: Unroll, source: int) -> np.ndarray:
        """It fades over the run, so that the last policy seeks only the environment's rewards."""
        assert self._novelty is not None
        settings, spaces, obs = self._settings, self._spaces, to_numpy(unroll.obs)
        last = unroll.bootstrap_obs if unroll.bootstrap_obs.size else obs[-1]
        rows = np.concatenate([obs, last[None]]).reshape(-1, *spaces.obs_shape)
        parts = spaces.split(rows)[: len(spaces.inputs)]
        numbers = np.concatenate([part.reshape(len(obs) + 1, unroll.rows, -1) for part in parts], 2)
        weight = settings.exploration_bonus * max(0, 1 - self._metrics.steps / settings.total_steps)
        bonus = weight * self._novelty(numbers, unroll.dones, unroll.active, source)
        self._metrics.add(exploration_bonus=np.abs(bonus).mean())
        return bonus

    def start_from(self, state: StateDict | None) -> None:
        """Take the scale that another run's values were learnt at."""
        if state is not None:
            self.scaler.set_state(state["reward_scaler"], episodes_go_on=False)

    def get_state(self) -> StateDict:
        state = {"reward_scaler": self.scaler.get_state(), "discount": self._discount.get_state()}
        return state if self._novelty is None else state | {"novelty": self._novelty.get_state()}

    def set_state(self, state: StateDict) -> None:
        episodes_go_on = self._settings.deterministic
        self.scaler.set_state(state["reward_scaler"], episodes_go_on)
        self._discount.set_state(state["discount"], episodes_go_on)
        if self._novelty is not None:
            self._novelty.set_state(state["novelty"], episodes_go_on)
