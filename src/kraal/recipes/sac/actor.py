"""SAC's actor. It holds the policy and nothing else of the learner's."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from kraal._types import Config, Weights
from kraal.collect.record import Unroll
from kraal.collect.replay_actor import ReplayActor
from kraal.envs._goals import Relabelled
from kraal.models.dense_policy import DensePolicy, is_dense, squashed_sample

if TYPE_CHECKING:
    from kraal.models.torch_policy import TorchPolicy


class Explorer:
    """An `Agent` that takes a uniformly random action with chance `eps_greedy`."""

    def __init__(
        self,
        policy: Callable[[np.ndarray], np.ndarray] | None,  # None if every action is random
        act_dim: int,
        eps_greedy: float,
        greedy: bool,
    ) -> None:
        self._policy, self._act_dim = policy, act_dim
        self._eps_greedy, self._greedy = eps_greedy, greedy

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, 0), np.float32)

    def act(
        self, obs: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        shape = (len(obs), self._act_dim)
        if self._policy is None:
            return rng.uniform(-1, 1, shape).astype(np.float32), {}, state
        noise = None if self._greedy else rng.standard_normal(shape, np.float32)
        actions = squashed_sample(self._policy(obs), noise)
        if self._eps_greedy:
            random = rng.random(len(obs)) < self._eps_greedy
            actions[random] = rng.uniform(-1, 1, actions[random].shape)
        return actions, {}, state

    def observe(
        self, state: np.ndarray, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        return state


class Actor(ReplayActor):
    """Needs `env_name`, `env_num` and `rollout_steps`. Episodes continue across rollouts."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._steps, self._encoder = config["rollout_steps"], config.get("encoder")
        self._policy: DensePolicy | TorchPolicy | None = None

    def set_weights(self, weights: Weights) -> None:
        """The first weights tell it the policy's size."""
        self._policy = self._policy or self._policy_for(weights)
        self._policy.set_weights(weights)

    def _policy_for(self, weights: Weights) -> "DensePolicy | TorchPolicy":
        spaces = self.envs.spaces
        if is_dense(spaces, self._encoder):
            return DensePolicy(spaces)
        from kraal.models.soft_actor_critic import SquashedPolicy  # these import PyTorch
        from kraal.models.torch_policy import TorchPolicy

        biases = [key for key in weights if key.startswith("layers.") and key.endswith("bias")]
        width, depth = len(weights["layers.0.bias"]), len(biases) - 1
        normalise = any(key.startswith("standardise.") for key in weights)
        return TorchPolicy(SquashedPolicy(spaces, width, depth, self._encoder, normalise))

    def _explorer(self, eps_greedy: float, greedy: bool = False) -> Explorer:
        if not 0 <= eps_greedy <= 1:
            raise ValueError(f"eps_greedy is a chance, but is {eps_greedy}. Use 0 to 1.")
        if eps_greedy < 1 and self._policy is None:
            raise RuntimeError("There is no policy. Call set_weights first, or use eps_greedy=1.")
        policy = self._policy if eps_greedy < 1 else None
        return Explorer(policy, self.envs.spaces.act_dim, eps_greedy, greedy)

    def sample(self, eps_greedy: float) -> tuple[Unroll, Relabelled | None]:
        """A rollout as the learner takes it."""
        return self.play_for_replay(self._explorer(eps_greedy), self._steps)

    def rollout(self, eps_greedy: float = 0.0, greedy: bool = False) -> dict[str, np.ndarray]:
        """Return `rollout_steps` transitions of each row in new arrays, in order of time.

        With chance `eps_greedy` an action is uniformly random. Otherwise it is drawn from the
        policy or, if `greedy`, is tanh of its mean. `next_obs` is never from another episode.
        """
        unroll, _ = self.play_for_replay(self._explorer(eps_greedy, greedy), self._steps)
        transitions = {
            "obs": unroll.obs,
            "actions": unroll.actions,
            "rewards": unroll.rewards,
            "next_obs": unroll.next_obs(),
            "terminated": unroll.dones & ~unroll.truncated,
            "truncated": unroll.truncated,
        }
        return {name: array[unroll.active] for name, array in transitions.items()}
