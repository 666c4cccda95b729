"""The record of T steps in B rows, which every collector fills and every learner reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kraal.envs import Spaces
from kraal.learning.arrays import library_of

Rows = slice | np.ndarray
ALL = slice(None)


@dataclass(frozen=True)
class Unroll:
    """T steps of B rows. `obs`, `actions`, `rewards`, `dones` and `active` are each [T, B, ...].

    A row is an environment, or one agent of a team. A step's outcome follows from its action.
    """

    obs: np.ndarray  # [T, B, ...]; a learner may put a tensor on its GPU in their place
    actions: np.ndarray  # [T, B, ...]
    rewards: np.ndarray  # [T, B]
    dones: np.ndarray  # [T, B] the episode ended, for any reason
    truncated: np.ndarray  # [T, B] it ended only because time ran out
    active: np.ndarray  # [T, B] false where a row took no step
    reset: np.ndarray  # [T, B] what followed is in `final_obs`, as it is for every time-out
    final_obs: np.ndarray  # [reset.sum(), ...] in order of row, and then of time
    bootstrap_obs: np.ndarray  # [B, ...] what follows the last step; [B, 0] if that is unknown
    state: np.ndarray  # [B, size] the agent's, before the first step
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # each [T, B, ...]
    per_row: dict[str, np.ndarray] = field(default_factory=dict)  # each [B, ...]

    @property
    def rows(self) -> int:
        return self.dones.shape[1]

    @property
    def from_game(self) -> bool:
        """Whether its rows are `Columns`, which do not continue those of the unroll before."""
        return "ages" in self.extras

    @property
    def steps(self) -> dict[str, np.ndarray]:
        """What every step has, by name."""
        names = ("obs", "actions", "rewards", "dones", "truncated", "active")
        return {name: getattr(self, name) for name in names}

    def time_outs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps that timed out, as t * B + b, and the observations that followed."""
        rows, times = self.truncated.T.nonzero()
        return times * self.rows + rows, self.final_obs[self.truncated.T[self.reset.T]]

    def next_obs(self) -> np.ndarray:  # [T, B, ...]
        """Return what followed each step, which is never from another episode."""
        following = np.concatenate([self.obs[1:], self.bootstrap_obs[None]])
        following.swapaxes(0, 1)[self.reset.T] = self.final_obs
        return following

    def cut(self, start: int, stop: int) -> "Unroll":
        """Return these rows, without copying them."""
        rows = slice(start, stop)
        first, last = self.reset[:, :start].sum(), self.reset[:, :stop].sum()
        return Unroll(
            **{name: array[:, rows] for name, array in self.steps.items()},
            reset=self.reset[:, rows],
            final_obs=self.final_obs[first:last],
            bootstrap_obs=self.bootstrap_obs[rows],
            state=self.state[rows],
            extras={name: array[:, rows] for name, array in self.extras.items()},
            per_row={name: array[rows] for name, array in self.per_row.items()},
        )


def join(unrolls: Sequence[Unroll]) -> Unroll:
    """Return the rows of all of them."""
    if len(unrolls) == 1:
        return unrolls[0]

    def each(group: str, axis: int) -> dict[str, np.ndarray]:
        groups = [getattr(unroll, group) for unroll in unrolls]
        shared = [name for name in groups[0] if all(name in other for other in groups)]
        return {name: _concatenate([arrays[name] for arrays in groups], axis) for name in shared}

    return Unroll(
        **each("steps", axis=1),
        reset=np.concatenate([unroll.reset for unroll in unrolls], axis=1),
        final_obs=np.concatenate([unroll.final_obs for unroll in unrolls]),
        bootstrap_obs=np.concatenate([unroll.bootstrap_obs for unroll in unrolls]),
        state=np.concatenate([unroll.state for unroll in unrolls]),
        extras=each("extras", axis=1),
        per_row=each("per_row", axis=0),
    )


def _concatenate(arrays: list[np.ndarray], axis: int) -> np.ndarray:
    return library_of(arrays[0]).concatenate(arrays, axis)


class UnrollWriter:
    """For each step and row, `add_actions` and then `add_outcomes`. Steps left out are inactive."""

    def __init__(self, spaces: Spaces, steps: int, state: np.ndarray) -> None:
        self._shape = shape = (steps, len(state))
        self._state = state.copy()
        self.obs = np.zeros((*shape, *spaces.obs_shape), spaces.obs_dtype)
        self.actions = np.zeros(shape, spaces.action_type)
        self.rewards = np.zeros(shape, np.float32)
        self.dones, self.truncated, self.active = np.zeros((3, *shape), bool)
        self._extras: dict[str, np.ndarray] = {}
        self._final_obs: dict[tuple[int, int], np.ndarray] = {}  # by row and time

    def add_actions(
        self,
        t: int,
        obs: np.ndarray,
        active: np.ndarray,
        actions: np.ndarray,
        extras: Mapping[str, np.ndarray],
        rows: Rows = ALL,
    ) -> None:
        self.obs[t, rows], self.active[t, rows], self.actions[t, rows] = obs, active, actions
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = np.zeros((*self._shape, *values.shape[1:]), values.dtype)
            self._extras[name][t, rows] = values

    def add_outcomes(
        self, t: int, rewards: np.ndarray, dones: np.ndarray, rows: Rows = ALL
    ) -> None:
        self.rewards[t, rows], self.dones[t, rows] = rewards, dones

    def add_final_obs(self, t: int, row: int, obs: np.ndarray, truncated: bool) -> None:
        """Note the last observation of a row that was reset."""
        self._final_obs[row, t], self.truncated[t, row] = obs, truncated

    def finish(self, bootstrap_obs: np.ndarray) -> Unroll:
        places, reset = sorted(self._final_obs), np.zeros(self._shape, bool)
        for row, t in places:
            reset[t, row] = True
        final_obs = np.array([self._final_obs[place] for place in places], self.obs.dtype)
        return Unroll(
            self.obs,
            self.actions,
            self.rewards,
            self.dones,
            self.truncated,
            self.active,
            reset,
            final_obs.reshape(-1, *self.obs.shape[2:]),
            bootstrap_obs.copy(),
            self._state,
            self._extras,
        )
