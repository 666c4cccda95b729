"""SAC's rollout worker. It holds the policy and nothing else of the learner's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kraal.envs import EnvOptions, make_envs
from kraal.learning.squashed_policy import act
from kraal.training import Stopwatch


class Actor:
    """Needs `env_name`, `env_num` and `rollout_steps`. Episodes continue across rollouts."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._shape = (config["rollout_steps"], config["env_num"])
        self._rng = np.random.default_rng(config.get("actor_seed"))
        self._envs = make_envs(
            EnvOptions.from_config(config),
            config["env_num"],
            seed=int(self._rng.integers(2**63)),
            restorable=config.get("deterministic", False),
        )
        self._weights: Mapping[str, np.ndarray] = {}
        self._stopwatch = Stopwatch()

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = {name: np.array(array) for name, array in weights.items()}

    def rollout(self, eps_greedy: float = 0.0, greedy: bool = False) -> dict[str, np.ndarray]:
        """Return `rollout_steps * env_num` transitions in new arrays, in order of time.

        With chance `eps_greedy` an action is uniformly random. Otherwise it is drawn from the
        policy or, if `greedy`, is tanh of its mean. `next_obs` is never from another episode.
        """
        if not 0 <= eps_greedy <= 1:
            raise ValueError(f"eps_greedy is a chance, but is {eps_greedy}. Use 0 to 1.")
        if eps_greedy < 1 and not self._weights:
            raise RuntimeError("There is no policy. Call set_weights first, or use eps_greedy=1.")
        envs, shape, rng = self._envs, self._shape, self._rng
        actions = rng.uniform(-1, 1, (*shape, envs.spaces.act_dim)).astype(np.float32)
        noise = rng.standard_normal(actions.shape, np.float32) * (not greedy)
        from_policy = rng.random((*shape, 1)) >= eps_greedy
        obs, next_obs = np.empty((2, *shape, *envs.spaces.obs_shape), np.float32)
        rewards = np.empty(shape, np.float32)
        dones, truncated = np.empty((2, *shape), bool)

        for t in range(shape[0]):
            obs[t] = envs.obs
            if eps_greedy < 1:
                with self._stopwatch("inference"):
                    chosen = act(self._weights, obs[t], noise[t])
                    np.copyto(actions[t], chosen, where=from_policy[t])
            with self._stopwatch("environment"):
                rewards[t], dones[t], truncated[t], final_obs = envs.step(actions[t])
            next_obs[t] = envs.obs
            for index, last in final_obs.items():
                next_obs[t, index] = last

        rows = {
            "obs": obs,
            "actions": actions,
            "rewards": rewards,
            "next_obs": next_obs,
            "terminated": dones & ~truncated,
            "truncated": truncated,
        }
        return {name: array.reshape(-1, *array.shape[2:]) for name, array in rows.items()}

    def get_metrics(self) -> dict[str, Any]:
        """Return the scores and lengths of the episodes that ended since the last call."""
        return {**self._envs.scores.take(), "seconds": self._stopwatch.take()}

    def get_state(self) -> dict[str, Any]:
        return {"envs": self._envs.get_state(), "rng": self._rng.bit_generator.state}

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue exactly from `state`, or say False and play fresh episodes."""
        self._rng.bit_generator.state = state["rng"]
        return self._envs.set_state(state["envs"])
