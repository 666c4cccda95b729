"""What every vector environment looks like from outside."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from gymnasium.envs.registration import EnvSpec

from kraal._numbers import mean
from kraal.capture import opened
from kraal.envs._spaces import Kind, Precision, Spaces

EnvSource = EnvSpec | Callable[..., object]  # a registration, or a class or function to call
Notes = dict[str, list[float]]  # figures from `info` at the ends of a game's agents


class EnvOutputError(ValueError):
    """An environment returned something that cannot be learnt from. A restart would not help."""


class UnusableOutputError(EnvOutputError):
    """The output is sound, but cannot be read as things stand. The message has its own remedy."""


class Listener(Protocol):
    """Is shown each row's episodes as the environment has them. It must copy what it keeps."""

    def start(self, row: int, obs: object, info: Mapping[str, Any]) -> None: ...

    def step(
        self,
        row: int,
        action: object,
        obs: object,
        info: Mapping[str, Any],
        reward: float,
        terminated: bool,  # false for a lost life
        truncated: bool,
    ) -> None: ...


@dataclass(frozen=True)
class EnvOptions:
    """Which environment to build. `None` means the usual choice for its kind."""

    env_name: str
    env_dim: int = 42  # side of an Atari frame, and the largest side of any other picture
    frame_skip: int | None = None  # 4 for Atari, else 1
    life_loss_ends: bool | None = None  # on for Atari
    clip_rewards: bool | None = None  # on for Atari
    max_episode_steps: int | None = None  # a time limit in place of the registered one

    # In a run, each of the next three may be `Captured`, until `opened`.
    env_source: EnvSource | None = None  # in place of looking `env_name` up
    env_kwargs: Mapping[str, object] | None = None
    wrappers: Sequence[str | Callable[..., object]] = ()  # each as module:name, or itself
    info_metrics: Sequence[str] = ()
    first_env_index: int = 0  # the first copy's `env_index`
    env_owner: str | None = None  # the actor, in whose copies `progress.envs` has a say

    encoding: int = 2  # 1 reads spaces as run folders of format 1 do
    obs_kind: Kind | Mapping[str, Kind] | None = None
    critic_obs: Sequence[str] = ()
    action_masks: bool = True
    raw_obs: bool = False  # an encoder of the user's reads the observations
    known_spaces: Spaces | None = None  # kinds and masks as `describe` found them before
    obs_precision: Precision = "usual"  # where there are no `known_spaces` to say it
    # Values that the learner does not rescale overflow sooner, and so have lower limits.
    normalise_obs: bool | None = None  # None: only extreme vectors are standardised
    scale_rewards: bool = False
    hindsight: bool = False  # each copy keeps its episode, to reward it for other goals
    listener: Listener | None = None
    states_in_pieces: bool = False  # each `get_state` leaves out the actions of the one before

    @property
    def lenient(self) -> bool:
        known = self.known_spaces
        return self.encoding == 1 if known is None else known.lenient

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{f.name: config[f.name] for f in fields(cls) if f.name in config})

    def opened(self) -> Self:
        return replace(
            self,
            env_source=opened(self.env_source),
            env_kwargs=opened(self.env_kwargs),
            wrappers=opened(self.wrappers),
        )


class Step(NamedTuple):
    rewards: np.ndarray  # [N] float32, clipped if that was asked for
    dones: np.ndarray  # [N] the episode ended, for any reason
    truncated: np.ndarray  # [N] it ended only because time ran out
    final_obs: dict[int, np.ndarray]  # the last observation of each environment that was reset


class Scoreboard:
    """True scores and lengths of whole games, whatever clipping and life loss do to learning."""

    def __init__(self, size: int) -> None:
        self.rewards = np.zeros(size)
        self.steps = np.zeros(size, np.int64)
        self._finished: list[tuple[int, float, int, Notes]] = []
        self._notes: dict[int, Notes] = {}  # of the games that go on

    def add(self, index: int, reward: float, game_over: bool) -> None:
        self.rewards[index] += reward
        self.steps[index] += 1
        if game_over:
            notes = self._notes.pop(index, {})
            self._finished.append(
                (index, float(self.rewards[index]), int(self.steps[index]), notes)
            )
            self.rewards[index], self.steps[index] = 0.0, 0

    def add_many(self, rows: slice, rewards: np.ndarray, stepped: np.ndarray) -> None:
        """Add a step to those of these rows that have `stepped`. None of their games is over."""
        self.rewards[rows] += rewards
        self.steps[rows] += stepped

    def note(self, key: str, value: float, playing: int | None = None) -> None:
        """Give a figure to the game that has just ended, or to that of the team `playing`."""
        notes = self._finished[-1][3] if playing is None else self._notes.setdefault(playing, {})
        notes.setdefault(f"info_{key}", []).append(value)

    def take(self) -> dict[str, Any]:
        """Return the games that ended since the last call. Each list has a value for each game.

        If any did, "episode_copies" says which of the "copies" played it. A list "info_KEY" has
        None for a game without that figure, and for a team the mean over its agents.
        """
        if not self._finished:
            return {"episode_rewards": [], "episode_steps": []}
        copies, rewards, steps, notes = map(list, zip(*self._finished, strict=True))
        self._finished = []
        report: dict[str, Any] = {"episode_rewards": rewards, "episode_steps": steps}
        for key in {key: None for each in notes for key in each}:
            report[key] = [mean(each[key]) if key in each else None for each in notes]
        return report | {"episode_copies": copies, "copies": len(self.rewards)}


def add_games(total: dict[str, Any], games: Mapping[str, Any]) -> None:
    """Add what a `Scoreboard` has just given to what it gave before."""
    if count := len(games["episode_rewards"]):
        earlier = len(total.get("episode_rewards", ()))
        for key in (total.keys() | games.keys()) - {"copies"}:
            if key not in total:
                total[key] = [None] * earlier
            total[key] += games.get(key) or [None] * count
        total["copies"] = games["copies"]


class VectorEnv(Protocol):
    """N rows, already reset. Read `obs`, choose actions, `step`, and read `obs` again.

    A row is an environment, or one agent of a team. A row that is not `active`, such as that of an
    agent that has left, ignores its action and reports an end with no reward.
    """

    spaces: Spaces
    scores: Scoreboard
    time_limit: int | None  # in steps, if it has one that can be seen from outside
    obs: np.ndarray  # [N, *obs_shape]; the next step overwrites it
    active: np.ndarray  # [N] bool; likewise

    def step(self, actions: np.ndarray) -> Step:
        """Take [N] of `spaces.action_type`, where [-1, 1] spans a continuous dimension's bounds.

        A finished environment resets at once, so `obs` then starts its next episode.
        """

    def get_state(self) -> dict[str, object]:
        """Return plain data from which `set_state` continues. Needs `restorable=True`."""

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue from `state`. If that proves impossible, start fresh episodes and say False."""

    def render(self) -> np.ndarray:
        """Return the first environment's picture, [height, width, 3]. Needs `render=True`."""

    def close(self) -> None: ...
