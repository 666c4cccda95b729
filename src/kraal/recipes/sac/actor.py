"""SAC's actor. It holds the policy and nothing else of the learner's."""

import numpy as np
import torch

from kraal._types import Config, Weights
from kraal.collect.acting import Player
from kraal.envs import EnvOptions, make_envs
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.models.weights import load_weights


class Explorer:
    """An `Agent` for one rollout, whose random actions are drawn beforehand."""

    def __init__(
        self,
        policy: SquashedPolicy | None,  # None if every action is random
        random_actions: np.ndarray,  # [T, B, A]
        from_policy: np.ndarray,  # [T, B, 1] false where the random action is taken
        greedy: bool,
    ) -> None:
        self._policy, self._greedy = policy, greedy
        self._draws = zip(random_actions, from_policy, strict=True)

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, 0), np.float32)

    def act(
        self, obs: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        random_actions, from_policy = next(self._draws)
        if self._policy is None:
            return random_actions, {}, state
        offered = self._policy.action_head.distribution(self._policy.policy(torch.from_numpy(obs)))
        actions = (offered.mode() if self._greedy else offered.sample(rng)).numpy()
        return np.where(from_policy, actions, random_actions), {}, state

    def observe(
        self, state: np.ndarray, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        return state


class Actor(Player):
    """Needs `env_name`, `env_num` and `rollout_steps`. Episodes continue across rollouts."""

    def __init__(self, config: Config) -> None:
        rng = np.random.default_rng(config.get("actor_seed"))
        options, seed = EnvOptions.from_config(config), int(rng.integers(2**63))
        restorable = config.get("deterministic", False)
        super().__init__(make_envs(options, config["env_num"], seed, restorable=restorable), rng)
        self._steps, self._encoder = config["rollout_steps"], config.get("encoder")
        self._policy: SquashedPolicy | None = None

    def set_weights(self, weights: Weights) -> None:
        """The first weights tell it the policy's size."""
        if self._policy is None:
            biases = [key for key in weights if key.startswith("layers.") and key.endswith("bias")]
            width, depth = len(weights["layers.0.bias"]), len(biases) - 1
            self._policy = SquashedPolicy(self.envs.spaces, width, depth, self._encoder)
        load_weights(self._policy, weights)

    @torch.inference_mode()
    def rollout(self, eps_greedy: float = 0.0, greedy: bool = False) -> dict[str, np.ndarray]:
        """Return `rollout_steps` transitions of each row in new arrays, in order of time.

        With chance `eps_greedy` an action is uniformly random. Otherwise it is drawn from the
        policy or, if `greedy`, is tanh of its mean. `next_obs` is never from another episode.
        """
        if not 0 <= eps_greedy <= 1:
            raise ValueError(f"eps_greedy is a chance, but is {eps_greedy}. Use 0 to 1.")
        if eps_greedy < 1 and self._policy is None:
            raise RuntimeError("There is no policy. Call set_weights first, or use eps_greedy=1.")
        # A stored deterministic run goes on as it would have only if the draws keep this order.
        steps, rows, act_dim = self._steps, len(self.envs.obs), self.envs.spaces.act_dim
        random_actions = self.rng.uniform(-1, 1, (steps, rows, act_dim)).astype(np.float32)
        from_policy = self.rng.random((steps, rows, 1)) >= eps_greedy
        policy = self._policy if eps_greedy < 1 else None
        agent = Explorer(policy, random_actions, from_policy, greedy)
        unroll = self.play(agent, steps)
        transitions = {
            "obs": unroll.obs,
            "actions": unroll.actions,
            "rewards": unroll.rewards,
            "next_obs": unroll.next_obs(),
            "terminated": unroll.dones & ~unroll.truncated,
            "truncated": unroll.truncated,
        }
        return {name: array[unroll.active] for name, array in transitions.items()}
