"""A trained policy for use from Python."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kraal._paths import user_path
from kraal.envs import EnvOptions, Spaces, describe, make_envs
from kraal.envs._live import LiveEnv
from kraal.envs._spaces import differences
from kraal.envs._survey import sample_observations
from kraal.errors import RunError
from kraal.policies.forms import Flat, Named
from kraal.policies.networks import Network
from kraal.policies.output import writing

Recall = dict[str, np.ndarray]  # a memory's inputs that come from its previous step


class Policy:
    """A run's network, acting on the CPU.

    `act` takes the environment's own observations. Calling the policy takes encoded ones, as
    `kraal.envs.make_envs` gives them, one at a time or in a batch.

    Attributes:
        spaces: How observations and actions are encoded.
        config: The run's settings.
        recurrent: Whether it has a memory, and so remembers from call to call.
        samples: Whether it can draw its actions. DQN's is always greedy.
    """

    def __init__(
        self, network: Network, env: EnvOptions | Callable[..., EnvOptions] | None
    ) -> None:
        self.spaces: Spaces = network.spaces
        self.config: dict[str, Any] = network.config
        self.recurrent = network.recurrent
        self.samples = network.samples and not getattr(network.model, "greedy", False)
        self._network, self._env = network, env
        self._live: LiveEnv | None = None
        self._recalls: dict[Hashable, Recall] = {}  # by agent for `act`, and under () for calls

    def act(
        self,
        obs: Any,
        info: Mapping[str, Any] | None = None,
        reward: Any = None,
        *,
        agent: Hashable = None,
        action_mask: Any = None,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Return the environment's own action for its own observation.

        It resizes, stacks, masks and decodes as training did, and keeps a memory's state, so call
        `reset` before each episode. For a team, give the dicts by agent and get one back. For a
        Gymnasium vector environment, give its batch and get a batch back.

        Args:
            obs: What the environment's `reset` or `step` returned.
            info: Its info, which may hold the action mask.
            reward: What the previous action earned. A memory with `lstm_last_reward` needs it.
            agent: Act for this agent alone, as in a game of turns.
            action_mask: The mask, where it comes from the environment's `action_masks()`.
            rng: Draw the action with this, as in training, in place of the likeliest.
        """
        if self._live is None:
            self._live = LiveEnv(self._described(), EnvOptions.from_config(self.config))

        def choose(agent: Hashable, row: np.ndarray, earned: Any) -> np.ndarray:
            outputs = self._step((agent,), row, earned, False, rng)
            return outputs.get("unit_action", outputs["action"])

        return self._live.act(choose, obs, info, reward, action_mask, agent)

    def for_agent(self, agent: Hashable) -> "Policy":
        """Return the policy that acts for this agent: itself, unless a run had several."""
        return self

    def reset(self, which: Iterable[Hashable] | None = None) -> None:
        """Forget every episode. The next batch may have another size.

        Args:
            which: Forget only these episodes of `act`: agents' names, or numbers of rows.
        """
        keys = None if which is None else list(which)
        if keys is not None and any(isinstance(key, bool | np.bool_) for key in keys):
            raise TypeError("reset takes the numbers of rows. Give it np.flatnonzero(ended).")
        for key in list(self._recalls) if keys is None else [(key,) for key in keys]:
            self._recalls.pop(key, None)
        if self._live is not None:
            self._live.reset(keys)

    def export(self, path: str | PathLike[str], *, named: bool = False) -> float:
        """Write the policy to an `.onnx` file, once ONNX Runtime has given the same outputs.

        Args:
            path: The file.
            named: Take an input for each key of the observation, in the environment's own form.
                Otherwise vectors are joined into one input, whose layout is printed and stored.

        Returns:
            The largest relative difference between the two.
        """
        from kraal.policies.export import export  # it imports ONNX Runtime

        form = Named(self._network, self._described()) if named else Flat(self._network)
        with writing(user_path(path), [".onnx"]) as partial:
            difference = export(form, partial, self._real_observations())
        if isinstance(form, Flat) and (lines := form.explain()):
            print(*lines, sep="\n")
        return difference

    def _described(self) -> Spaces:
        """A run folder of format 1 does not hold the environment's own spaces."""
        return self.spaces if self.spaces.kinds else describe(self._env_options())

    def _real_observations(self) -> np.ndarray | None:
        """Return encoded observations from random play, or None if the environment is not here."""
        try:
            options = replace(
                self._env_options(), known_spaces=self.spaces, raw_obs=self.spaces.raw
            )
            with closing(make_envs(options, 1, seed=0)) as envs:
                return None if differences(self.spaces, envs.spaces) else sample_observations(envs)
        except Exception:  # it may need code, files or a simulator that only training had
            return None

    def __call__(
        self,
        obs: ArrayLike,
        reward: ArrayLike | None = None,
        done: ArrayLike = False,
        *,
        rng: np.random.Generator | None = None,
    ) -> Any:
        """Return the action for one encoded observation, or an array of actions for a batch.

        Give a recurrent policy the same environments in the same order each time.

        Args:
            obs: Of shape `spaces.obs_shape`, or with a batch axis before that.
            reward: What the previous action earned. A memory with `lstm_last_reward` needs it.
            done: The previous action ended an episode, so `obs` starts one. For any memory.
            rng: Draw actions with this, as in training, in place of the likeliest.
        """
        return self.outputs(obs, reward, done, rng=rng)["action"]

    def outputs(
        self,
        obs: ArrayLike,
        reward: ArrayLike | None = None,
        done: ArrayLike = False,
        *,
        rng: np.random.Generator | None = None,
    ) -> dict[str, Any]:
        """Act as a call does, and return all that the exported network would, by the same names."""
        batch = self._as_batch(obs)
        outputs = self._step((), batch, reward, done, rng)
        if np.ndim(obs) == batch.ndim:
            return outputs
        return {name: rows[0] if rows.ndim > 1 else rows.item() for name, rows in outputs.items()}

    def _step(
        self,
        key: Hashable,
        batch: np.ndarray,
        reward: ArrayLike | None,
        done: ArrayLike,
        rng: np.random.Generator | None,
    ) -> dict[str, np.ndarray]:
        if isinstance(rng, int | np.integer):  # one seed would give every step the same noise
            raise TypeError(f"rng takes a generator. Make one: np.random.default_rng({rng}).")
        if rng is not None and getattr(self._network.model, "greedy", False):
            raise ValueError("This policy has values, and no distribution. Leave rng out.")
        inputs = self._network.obs_inputs(batch)
        if not self.recurrent:
            return self._network.run(inputs, rng)
        outputs = self._network.run(self._recall(key, len(batch), reward, done) | inputs, rng)
        action = outputs.get("unit_action", outputs["action"])
        self._recalls[key] = {"state": outputs["next_state"].copy(), "last_action": action.copy()}
        return outputs

    def _as_batch(self, obs: ArrayLike) -> np.ndarray:
        array, shape = np.asarray(obs), self.spaces.obs_shape
        if shape not in (array.shape, array.shape[1:]):
            raise ValueError(
                f"The observation has shape {array.shape}. Give {shape}, or a batch of those, "
                "as kraal.envs.make_envs does. For the environment's own, use policy.act."
            )
        if self.spaces.obs_dtype == np.uint8 and array.dtype != np.uint8:
            raise ValueError(f"The picture is {array.dtype}. Give it unscaled, as uint8.")
        if not np.isfinite(array).all():
            raise ValueError("The observation has NaN or infinity in it. Check the environment.")
        return np.array(array, self.spaces.obs_dtype, order="C").reshape(-1, *shape)

    def _recall(
        self, key: Hashable, count: int, reward: ArrayLike | None, done: ArrayLike
    ) -> Recall:
        inputs = self._network.blank_inputs(count)
        if not (recall := self._recalls.get(key)):
            return inputs
        if (earlier := len(recall["state"])) != count:
            raise ValueError(
                f"The policy remembers {earlier} episodes and got {count} observations. "
                "Call reset() before changing the batch size."
            )
        going_on = ~np.broadcast_to(np.asarray(done, bool), count)
        if reward is None and going_on.any() and self.config.get("lstm_last_reward"):
            raise ValueError(
                "This policy's memory reads the last reward, and got none. Give it as reward=, or "
                "call reset() if a new episode starts."
            )
        reward = 0.0 if reward is None else reward
        if not np.isfinite(reward).all():
            raise ValueError(f"The reward is {reward}. Give a finite number.")
        for name, rows in (recall | {"last_reward": np.broadcast_to(reward, count)}).items():
            inputs[name][going_on] = rows[going_on]
        return inputs

    def _env_options(self) -> EnvOptions:
        """The run's environment, or RunError if that needs code which has not been given."""
        if self._env is None:
            raise RunError("This policy does not know its environment. Give it as env=.")
        return self._env if isinstance(self._env, EnvOptions) else self._env()
