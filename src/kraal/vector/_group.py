"""The worker's side of `SharedVectorEnv`: some of its environments, stepped in turn."""

import pickle
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate

from kraal.collect.shared import Window

# An observation or a batch of them, as its space has it: an array, or dicts and tuples of arrays.
Nest = Any
Info = dict[str, object]


class Reply(NamedTuple):
    obs: list[Nest] | None  # None if they are in the shared arrays
    infos: list[tuple[int, Info]]  # with the index of each one's environment
    outcomes: list[tuple[float, bool, bool]]  # reward, terminated and truncated


def map_leaves(function: Callable[[Nest], object], nest: Nest) -> Nest:
    if type(nest) is dict:
        return {key: map_leaves(function, part) for key, part in nest.items()}
    if type(nest) is tuple:
        return tuple(map_leaves(function, part) for part in nest)
    return function(nest)


class EnvGroup:
    def __init__(
        self,
        env_fns: Sequence[Callable[[], gymnasium.Env]],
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
        self._obs: list[Nest] = [None] * len(self._envs)
        self._ended = [False] * len(self._envs)
        self._space = self._envs[0].observation_space
        self._shared: Nest = None

    def describe(self) -> tuple[list[tuple[Space, Space]], Info, str | None]:
        spaces = [(env.observation_space, env.action_space) for env in self._envs]
        return spaces, self._envs[0].metadata, self._envs[0].render_mode

    def share(self, windows: Nest) -> None:
        """Write observations through these windows, unless they are on another machine."""
        opened: list[np.ndarray | None] = []

        def open_window(window: Window) -> np.ndarray | None:
            opened.append(window.open())
            return opened[-1]

        arrays = map_leaves(open_window, windows)
        if all(array is not None for array in opened):
            self._shared = arrays

    def reset(
        self, seeds: Sequence[int | None], chosen: Sequence[bool], options: Info | None
    ) -> Reply:
        infos = []
        for index, env in enumerate(self._envs):
            if chosen[index]:
                self._obs[index], info = env.reset(seed=seeds[index], options=options)
                self._ended[index] = False
                infos.append((self._first + index, info))
        return Reply(self._deliver(), infos, [])

    def step(self, actions: Sequence[object]) -> Reply:
        infos, outcomes = [], []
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
        return Reply(self._deliver(), infos, outcomes)

    def _deliver(self) -> list[Nest] | None:
        if self._shared is None:
            return self._obs
        concatenate(self._space, self._obs, self._shared)
        return None

    def call(self, name: str, args: Sequence[object], kwargs: Info) -> list[object]:
        found = [env.get_wrapper_attr(name) for env in self._envs]
        return [each(*args, **kwargs) if callable(each) else each for each in found]

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        for env, value in zip(self._envs, values, strict=True):
            env.set_wrapper_attr(name, value)

    def close(self) -> None:
        for env in self._envs:
            env.close()
