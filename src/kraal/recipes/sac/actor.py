"""SAC's rollout worker. It holds the policy and nothing else of the learner's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kraal.collect.setup import ActorSetup
from kraal.collect.stopwatch import Stopwatch
from kraal.envs import Spaces
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.models.weights import load_weights
from kraal.recipes.sac.settings import SacSettings


def make_policy(settings: SacSettings, spaces: Spaces, encoder: Any) -> SquashedPolicy:
    return SquashedPolicy(spaces, settings.hidden_size, settings.hidden_layers, encoder)


class SacActor:
    """Episodes continue across rollouts."""

    def __init__(self, setup: ActorSetup) -> None:
        self._settings, self._encoder = setup.settings, setup.encoder
        self._rng = np.random.default_rng(setup.seed)
        self._envs = setup.make_envs(int(self._rng.integers(2**63)))
        self._policy: SquashedPolicy | None = None
        self._stopwatch = Stopwatch()

    def set_weights(self, weights: Mapping[str, np.ndarray]) -> None:
        if self._policy is None:
            self._policy = make_policy(self._settings, self._envs.spaces, self._encoder)
        load_weights(self._policy, weights)

    @torch.inference_mode()
    def rollout(self, eps_greedy: float = 0.0, greedy: bool = False) -> dict[str, np.ndarray]:
        """Return `sample_batch_steps` transitions of each row in new arrays, in order of time.

        With chance `eps_greedy` an action is uniformly random. Otherwise it is drawn from the
        policy or, if `greedy`, is tanh of its mean. `next_obs` is never from another episode.
        """
        if not 0 <= eps_greedy <= 1:
            raise ValueError(f"eps_greedy is a chance, but is {eps_greedy}. Use 0 to 1.")
        if eps_greedy < 1 and self._policy is None:
            raise RuntimeError("There is no policy. Call set_weights first, or use eps_greedy=1.")
        envs, policy, rng = self._envs, self._policy, self._rng
        shape = (self._settings.sample_batch_steps, len(envs.obs))
        actions = rng.uniform(-1, 1, (*shape, envs.spaces.act_dim)).astype(np.float32)
        from_policy = rng.random((*shape, 1)) >= eps_greedy
        obs, next_obs = np.empty((2, *shape, *envs.spaces.obs_shape), envs.obs.dtype)
        rewards = np.empty(shape, np.float32)
        dones, truncated, active = np.empty((3, *shape), bool)

        for t in range(shape[0]):
            obs[t], active[t] = envs.obs, envs.active
            if policy is not None and eps_greedy < 1:
                with self._stopwatch("inference"):
                    offered = policy.action_head.distribution(
                        policy.policy(torch.from_numpy(obs[t]))
                    )
                    chosen = offered.mode() if greedy else offered.sample(rng)
                    np.copyto(actions[t], chosen.numpy(), where=from_policy[t])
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
        return {name: array[active] for name, array in rows.items()}

    def get_metrics(self) -> dict[str, Any]:
        """Return the scores and lengths of the episodes that ended since the last call."""
        return {**self._envs.scores.take(), "seconds": self._stopwatch.take()}

    def get_state(self) -> dict[str, Any]:
        return {"envs": self._envs.get_state(), "rng": self._rng.bit_generator.state}

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue exactly from `state`, or say False and play fresh episodes."""
        self._rng.bit_generator.state = state["rng"]
        return self._envs.set_state(state["envs"])

    def close(self) -> None:
        self._envs.close()
