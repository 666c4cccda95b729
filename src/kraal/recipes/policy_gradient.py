"""What the learners of PPO and IMPALA share: setting up an algorithm, and scaling rewards."""

from typing import TypeVar

import numpy as np

from kraal._names import is_own_encoder
from kraal._types import StateDict
from kraal.algorithms.base import PolicyGradient, build
from kraal.collect.record import Unroll
from kraal.learning.advantages import RewardScaler
from kraal.learning.discount import Discount
from kraal.models.actor_critic import ActorCritic
from kraal.models.memory import History
from kraal.ops.devices import uses_bfloat16
from kraal.ops.on_torch import upload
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
    algorithm.start(run.device, run.settings.captures_graphs(run.device))
    return algorithm


def history_of(unroll: Unroll, device: str) -> History | None:
    if not unroll.state.size:
        return None
    rewards = unroll.extras.get("raw_rewards", unroll.rewards)  # as the agent saw them
    arrays = unroll.state, unroll.actions, rewards, unroll.dones
    return History._make(upload(array, device) for array in arrays)


class Rewards:
    """The scale of rewards and the discount, both of which follow the episodes so far."""

    def __init__(self, settings: PolicyGradientSettings) -> None:
        self._settings = settings
        self.scaler, self._discount = RewardScaler(settings.gamma), Discount(settings.gamma)

    @property
    def gamma(self) -> float:
        return self._discount.gamma

    def take_in(self, unroll: Unroll, source: int = 0) -> np.ndarray:  # [T, B]
        """Return the rewards to learn from. A source's unrolls continue one another."""
        if self._settings.fit_gamma:
            self._discount.observe(unroll.dones, unroll.truncated, unroll.active, source)
        if self._settings.scale_rewards:
            return self.scaler(unroll.rewards, unroll.dones, unroll.active, source)
        return unroll.rewards

    def start_from(self, state: StateDict | None) -> None:
        """Take the scale that another run's values were learnt at."""
        if state is not None:
            self.scaler.set_state(state["reward_scaler"], episodes_go_on=False)

    def get_state(self) -> StateDict:
        return {"reward_scaler": self.scaler.get_state(), "discount": self._discount.get_state()}

    def set_state(self, state: StateDict) -> None:
        episodes_go_on = self._settings.deterministic
        self.scaler.set_state(state["reward_scaler"], episodes_go_on)
        self._discount.set_state(state["discount"], episodes_go_on)
