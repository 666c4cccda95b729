"""DQN's actor, which is greedy apart from runs of one random action."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kraal._types import Config, Weights
from kraal.collect.record import Unroll
from kraal.collect.replay_actor import ReplayActor
from kraal.envs import Spaces
from kraal.envs._goals import Relabelled
from kraal.models.dense_policy import DensePolicy, best_choices, is_dense

if TYPE_CHECKING:
    from kraal.models.torch_policy import TorchPolicy

GREATEST_RATE = 0.4  # of the actor that explores most, as in Ape-X (Horgan et al. 2018)
# A random action is held for k steps with a chance that falls as 1 / k^2, which gets further than
# a new one at each step (Dabney et al. 2021, arXiv:2006.01782).
LONGEST_HOLD = 100
MEAN_HOLD = 1 + sum(1 / k for k in range(2, LONGEST_HOLD + 1))


def exploration_rate(least: float, actor: int, actors: int) -> float:
    """Return an actor's lasting share of random steps. They span `least` to GREATEST_RATE."""
    place = actor / max(1, actors - 1)
    return max(least, max(least, 1e-3) ** (1 - place) * GREATEST_RATE**place) if actor else least


class Explorer:
    """An `Agent` whose state is the steps that a hold has left, and the scores that it goes by."""

    def __init__(
        self, spaces: Spaces, values: Callable[[np.ndarray], np.ndarray], rate: float
    ) -> None:
        self._spaces, self._values = spaces, values
        self._start_chance = rate / (MEAN_HOLD * (1 - rate) + rate)

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, 1 + self._spaces.act_dim), np.float32)

    def act(
        self, obs: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        spaces, state = self._spaces, state.copy()
        left, scores = state[:, 0], state[:, 1:]
        starting = (left == 0) & (rng.random(len(obs)) < self._start_chance)
        if count := starting.sum():
            left[starting] = np.minimum(1 // (1 - rng.random(count)), LONGEST_HOLD)
            scores[starting] = rng.random((count, spaces.act_dim))
        held = scores + spaces.split(obs)[-1] if spaces.masked else scores
        values = held if left.all() else np.where(left[:, None] > 0, held, self._values(obs))
        left -= left > 0
        return best_choices(spaces, values), {}, state

    def observe(
        self, state: np.ndarray, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        return state * ~dones[:, None]


def _policy(config: Config, spaces: Spaces) -> "DensePolicy | TorchPolicy":
    if is_dense(spaces, config["encoder"]):
        return DensePolicy(spaces)
    from kraal.models.q_network import QNetwork  # these import PyTorch
    from kraal.models.torch_policy import TorchPolicy

    sizes = config["hidden_size"], config["quantiles"]
    return TorchPolicy(QNetwork(spaces, *sizes, config["normalise_obs"], config["encoder"]))


class Actor(ReplayActor):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._steps, self._policy = config["sample_batch_steps"], _policy(config, self.envs.spaces)
        place = config["actor_index"], config["actor_num"]
        self._rate = exploration_rate(config["eps_greedy"], *place)

    def set_weights(self, weights: Weights) -> None:
        self._policy.set_weights(weights)

    def sample(self, least_rate: float) -> tuple[Unroll, Relabelled | None]:
        agent = Explorer(self.envs.spaces, self._policy, max(least_rate, self._rate))
        return self.play_for_replay(agent, self._steps)
