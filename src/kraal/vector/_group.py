"""The worker's side of `SharedVectorEnv`: some of its environments, stepped in turn."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate

Infos = list[tuple[int, dict[str, Any]]]  # those that are not empty, by environment


def leaves(nest: Any) -> Iterator[Any]:
    """Yield what a batch of Dict and Tuple observations is made of."""
    if type(nest) in (dict, tuple):
        for part in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(part)
    else:
        yield nest


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    if type(nest) is dict:
        return {key: map_leaves(function, part) for key, part in nest.items()}
    if type(nest) is tuple:
        return tuple(map_leaves(function, part) for part in nest)
    return function(nest)


class EnvGroup:
    """`reset` and `step` return the observations only if `share` found no memory to put them in."""

    def __init__(
        self,
        env_fns: Sequence[Callable[[], gymnasium.Env[Any, Any]]],
        first: int,  # the index of its first environment among all of them
        autoreset_mode: AutoresetMode,
        registry: Mapping[str, bytes],
    ) -> None:
        # A package that is imported later, such as ale_py, registers its ids again.
        warnings.filterwarnings("ignore", ".*Overriding environment .* already in registry")
        for name, spec in registry.items():
            if name not in gymnasium.registry:
                with suppress(Exception):  # matters only if it is used, and `make` then says so
                    gymnasium.registry[name] = pickle.loads(spec)
        self._envs = [make() for make in env_fns]
        self._first, self._mode = first, autoreset_mode
        self._obs: list[Any] = [None] * len(self._envs)
        self._ended = [False] * len(self._envs)
        self._space = self._envs[0].observation_space
        self._shared: Any = None

    def describe(self) -> tuple[list[tuple[Any, Any]], dict[str, Any], str | None]:
        spaces = [(env.observation_space, env.action_space) for env in self._envs]
        return spaces, self._envs[0].metadata, self._envs[0].render_mode

    def share(self, windows: Any) -> None:
        arrays = map_leaves(lambda window: window.open(), windows)
        if all(array is not None for array in leaves(arrays)):
            self._shared = arrays

    def reset(
        self, seeds: Sequence[int | None], chosen: Sequence[bool], options: dict[str, Any] | None
    ) -> tuple[list[Any] | None, Infos]:
        infos: Infos = []
        for index, env in enumerate(self._envs):
            if chosen[index]:
                self._obs[index], info = env.reset(seed=seeds[index], options=options)
                self._ended[index] = False
                infos.append((self._first + index, info))
        return self._deliver(), infos

    def step(
        self, actions: Sequence[Any]
    ) -> tuple[list[Any] | None, Infos, list[tuple[float, bool, bool]]]:
        infos: Infos = []
        outcomes = []
        for index, (env, action) in enumerate(zip(self._envs, actions, strict=True)):
            if not self._ended[index]:
                obs, reward, terminated, truncated, info = env.step(action)
            elif self._mode is AutoresetMode.NEXT_STEP:
                (obs, info), reward, terminated, truncated = env.reset(), 0.0, False, False
            else:
                raise gymnasium.error.ResetNeeded(
                    f"Environment {self._first + index} has ended, and autoreset is disabled. "
                    'Call reset(options={"reset_mask": terminated | truncated}) first.'
                )
            ended = terminated or truncated
            if ended and self._mode is AutoresetMode.SAME_STEP:
                final = {"final_obs": obs, "final_info": info}
                # A copy, since an environment may write its next observation into the same array.
                infos.append((self._first + index, deepcopy(final)))
                (obs, info), ended = env.reset(), False
            if info:
                infos.append((self._first + index, info))
            self._obs[index], self._ended[index] = obs, ended
            outcomes.append((float(reward), bool(terminated), bool(truncated)))
        return self._deliver(), infos, outcomes

    def _deliver(self) -> list[Any] | None:
        if self._shared is None:
            return self._obs
        concatenate(self._space, self._obs, self._shared)
        return None

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        found = [env.get_wrapper_attr(name) for env in self._envs]
        return [each(*args, **kwargs) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[Any]) -> None:
        for env, value in zip(self._envs, values, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        for env in self._envs:
            env.close()
