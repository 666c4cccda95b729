"""Environments with goals, and what their steps would have earned with other goals."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from kraal.capture import layers
from kraal.envs._adapters import GymnasiumAdapter, Info, Outcome, Start, as_flag, as_reward
from kraal.envs._base import EnvOptions
from kraal.envs._places import places, under
from kraal.envs._spaces import Spaces

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GOALS_PER_STEP = 6
LONGEST_PIECE = 500  # of an episode, within which a step's other goals are drawn


class Relabelled(NamedTuple):
    """Steps with other goals, each [N]. An age counts steps back from a row's last."""

    rows: np.ndarray
    ages: np.ndarray
    goal_ages: np.ndarray  # of the step that reached the goal
    rewards: np.ndarray
    terminated: np.ndarray


def layer_with(env: object, method: str) -> Any:
    """Return the outermost wrapper that has this method itself, or the environment, or None."""
    own = (each for each in layers(env) if hasattr(type(each), method) or method in vars(each))
    return next(own, None)


def goal_bytes(spaces: Spaces) -> tuple[np.ndarray, np.ndarray]:
    """Return where the achieved and the desired goal lie among an observation's bytes."""
    starts = np.cumsum([0, *(part.stride for part in spaces.layout)])

    def of(key: str) -> np.ndarray:
        found = [np.zeros(0, int)]
        for name, _, index, columns in places(spaces):
            part = spaces.layout[index]
            if under([key], [name]):
                numbers = np.arange(part.nbytes).reshape(-1, np.dtype(part.dtype).itemsize)
                found.append(starts[index] + numbers[columns or slice(None)].ravel())
        return np.concatenate(found)

    return of(ACHIEVED), of(DESIRED)


def has_goals(env: object, spaces: Spaces) -> bool:
    """Whether a goal that was achieved can stand in for the desired one, and be rewarded."""
    if layer_with(env, "compute_reward") is None:
        return False
    achieved, desired = goal_bytes(spaces)
    return 0 < len(achieved) == len(desired)


class _Tap:
    """Stands in for an environment's `step`, to see it before any wrapper has changed it."""

    def __init__(self, step: Callable[[object], Any]) -> None:
        self._step = step
        self.latest: Any = None

    def __call__(self, action: object) -> Any:
        self.latest = self._step(action)
        return self.latest


class _Moment(NamedTuple):
    achieved: object
    info: Info
    other_reward: float  # the part of the environment's own that no goal explains
    added_reward: float  # what wrappers added, besides those that only map rewards
    terminated: bool  # for another reason than its goal


class GoalAdapter(GymnasiumAdapter):
    """It keeps each episode until `relabel`, and asks the environment about other goals.

    A step's reward may have terms that `compute_reward` leaves out, such as a crash's. Those stay.
    """

    def __init__(self, env: gymnasium.Env[object, object], options: EnvOptions) -> None:
        super().__init__(env, options)
        self._task = layer_with(env, "compute_reward")
        self._judge = layer_with(env, "compute_terminated")
        self._tap = self._task.step = _Tap(self._task.step)
        outer = [*layers(env)]
        outer = outer[: outer.index(self._task)]
        self._maps = [each for each in outer[::-1] if isinstance(each, gymnasium.RewardWrapper)]
        self._takes_batches: bool | None = None
        self._count = 0
        self._piece: list[_Moment] = []
        self._pieces: list[tuple[list[_Moment], int]] = []  # with the count at their ends

    def reset(self, seed: int | None) -> Sequence[Start]:
        self._piece = []
        return super().reset(seed)

    def step(self, actions: Sequence[object]) -> Sequence[Outcome]:
        [(_, obs, _, reward, terminated, _, over)] = outcomes = super().step(actions)
        own_obs, own_reward, own_terminated, _, info = self._tap.latest
        goals: Any = own_obs if isinstance(own_obs, Mapping) and ACHIEVED in own_obs else obs
        achieved, info, own_reward = deepcopy(goals[ACHIEVED]), dict(info), as_reward(own_reward)
        if terminated and as_flag(own_terminated):
            if self._judge is not None:
                terminated = not self._ends(achieved, goals[DESIRED], info)
            else:
                terminated = not info.get("is_success")
        other = own_reward - self._reward(achieved, goals[DESIRED], info)
        added = reward - self._mapped(own_reward)
        self._piece.append(_Moment(achieved, info, other, added, terminated))
        self._count += 1
        if over or len(self._piece) == LONGEST_PIECE:
            self._pieces.append((self._piece, self._count))
            self._piece = []
        return outcomes

    def relabel(self, rng: np.random.Generator) -> list[tuple[int, int, float, bool]]:
        """Return an age, its goal's age, a reward and an ending for each step of ended pieces."""
        found = []
        for piece, end in self._pieces:
            first_age = self._count - end + len(piece) - 1
            times = np.repeat(np.arange(len(piece)), GOALS_PER_STEP)
            for time, later in zip(times.tolist(), rng.integers(times, len(piece)), strict=True):
                achieved, info, other, added, terminated = piece[time]
                goal = piece[later].achieved
                reward = added + self._mapped(other + self._reward(achieved, goal, info))
                terminated = terminated or self._ends(achieved, goal, info)
                found.append((first_age - time, first_age - later, reward, terminated))
        self.forget()
        return found

    def forget(self) -> None:
        self._pieces = []

    def _mapped(self, reward: float) -> float:
        for wrapper in self._maps:
            reward = as_reward(wrapper.reward(reward))
        return reward

    def _reward(self, achieved: object, desired: object, info: Info) -> float:
        return as_reward(self._ask(self._task.compute_reward, achieved, desired, info))

    def _ends(self, achieved: object, desired: object, info: Info) -> bool:
        judge = self._judge
        return judge is not None and as_flag(
            self._ask(judge.compute_terminated, achieved, desired, info)
        )

    def _ask(
        self, method: Callable[..., object], achieved: Any, desired: Any, info: Info
    ) -> object:
        """Most take one goal or a batch, but some only a batch, as Stable-Baselines3 gives."""
        if not self._takes_batches:
            try:
                return method(achieved, desired, info)
            except (LookupError, TypeError, ValueError):
                self._takes_batches = True
        return method(np.asarray(achieved)[None], np.asarray(desired)[None], np.array([info]))


def relabel(adapters: Sequence[Any], rng: np.random.Generator, clip: bool) -> Relabelled:
    """Gather what these `GoalAdapter`s have, which are the rows of one vector of environments."""
    found = [(row, *each) for row, adapter in enumerate(adapters) for each in adapter.relabel(rng)]
    rows, ages, goal_ages, rewards, terminated = np.array(found, np.float64).reshape(-1, 5).T
    rewards = np.sign(rewards) if clip else rewards
    whole = (each.astype(np.int64) for each in (rows, ages, goal_ages))
    return Relabelled._make([*whole, rewards.astype(np.float32), terminated.astype(bool)])
