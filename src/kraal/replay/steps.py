"""A replay of steps, in which each observation and each frame of a stack is kept once.

A row holds an observation, with the action and the reward that led to it and the id of the row
before. So rows never change once they are added, and the steps of many actors may come in any
order. A row that starts an episode, or that only holds a frame, is no step.
"""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from kraal._types import StateDict
from kraal.envs import Spaces
from kraal.replay.frames import Segment, as_bytes, find_segments
from kraal.replay.storage import RowStorage

NONE = -1  # in place of an id


class Played(Protocol):
    """T steps of B rows, as in an `Unroll`."""

    @property
    def steps(self) -> Mapping[str, np.ndarray]: ...

    @property
    def reset(self) -> np.ndarray: ...

    def next_obs(self) -> np.ndarray: ...


class Transitions(NamedTuple):
    """Each spans one step or several of one episode."""

    obs: np.ndarray  # [N, ...]
    actions: np.ndarray  # [N, ...]
    rewards: np.ndarray  # [N] their discounted sum
    next_obs: np.ndarray  # [N, ...] after the last of the steps
    terminated: np.ndarray  # [N]
    truncated: np.ndarray  # [N]
    discounts: np.ndarray  # [N] the weight of the value of `next_obs`: 0 where it terminated


class StepReplay:
    """The newest `capacity` observations, and the steps between them."""

    def __init__(self, capacity: int, spaces: Spaces) -> None:
        self.rows, self._spaces = RowStorage(capacity), spaces
        self._segments: list[Segment] = []
        self._following = np.zeros(capacity, np.int64)  # each row's next step, or 0 for none
        self._tails: dict[str, np.ndarray] = {}  # by source, the last id of each of its rows

    def add(self, unroll: Played, source: int = 0) -> np.ndarray:  # [T, B]
        """Return each step's id, or NONE. A source's unrolls may continue one another."""
        steps, active = unroll.steps, unroll.steps["active"]
        ids = np.full(active.shape, NONE)
        if not active.any():
            return ids
        obs, next_obs = as_bytes(steps["obs"][active]), as_bytes(unroll.next_obs()[active])
        self._segments = self._segments or find_segments(self._spaces, obs, next_obs)
        goes_on = active & ~unroll.reset
        tails = self._continued(self._tails.get(str(source)), steps["obs"][0])
        starts = ~np.concatenate([[tails != NONE], goes_on[:-1]])[active]
        first_ids = self._store(obs[starts], self._store_history(obs[starts]))

        moved_on = np.all([each.moves_on(obs, next_obs) for each in self._segments], axis=0)
        histories = self._store_history(next_obs[~moved_on])
        ids[active] = self.rows.next_id + np.arange(len(obs))
        previous = np.concatenate([[tails], ids[:-1]])[active]
        previous[starts] = first_ids
        earlier = previous.copy()
        earlier[~moved_on] = histories
        outcomes = {
            "previous": previous,
            "actions": steps["actions"][active],
            "rewards": steps["rewards"][active],
            "terminated": (steps["dones"] & ~steps["truncated"])[active],
            "truncated": steps["truncated"][active],
        }
        self._store(next_obs, earlier, outcomes)
        self._tails[str(source)] = np.where(goes_on[-1], ids[-1], NONE)
        return ids

    def _continued(self, tails: np.ndarray | None, obs: np.ndarray) -> np.ndarray:
        """Return the rows that hold these observations. A new actor starts other episodes."""
        if tails is None or len(tails) != len(obs):
            return np.full(len(obs), NONE)
        same = np.all(as_bytes(self.observations(tails)) == as_bytes(obs), axis=1)
        return np.where(same & self.holds(tails), tails, NONE)

    @property
    def _depth(self) -> int:
        return max(each.depth for each in self._segments)

    def _store_history(self, obs: np.ndarray) -> np.ndarray:
        """Give all but the newest frames rows. Return the last ids, or NONE if frames are alike."""
        ids = np.full(len(obs), NONE)
        differ = ~np.all([each.moves_on(obs, obs) for each in self._segments], axis=0)
        for age in range(self._depth - 1, 0, -1):
            ids[differ] = self._store(obs[differ], ids[differ], age=age)
        return ids

    def _store(
        self,
        obs: np.ndarray,  # [N, bytes]
        earlier: np.ndarray,  # [N] the rows with the frames before; NONE to repeat this one
        outcomes: Mapping[str, np.ndarray] | None = None,  # if they are steps
        age: int = 0,  # of the frame to keep
    ) -> np.ndarray:
        ids, count = self.rows.next_id + np.arange(len(obs)), len(obs)
        if not count:
            return ids
        outcomes = outcomes or {
            "previous": np.full(count, NONE),
            "actions": np.zeros(count, self._spaces.action_type),
            "rewards": np.zeros(count, np.float32),
            "terminated": np.zeros(count, bool),
            "truncated": np.zeros(count, bool),
        }
        columns = dict(outcomes)
        for index, segment in enumerate(self._segments):
            columns[f"obs{index}"] = segment.frames(obs)[:, max(0, segment.depth - 1 - age)]
        if self._depth > 1:
            columns["earlier"] = np.where(earlier == NONE, ids, earlier)
        self.rows.add(columns)
        self._link(ids, outcomes["previous"])
        return ids

    def _link(self, ids: np.ndarray, previous: np.ndarray) -> None:
        self._following[ids % self.rows.capacity] = 0
        here = previous >= self.rows.oldest_id
        self._following[previous[here] % self.rows.capacity] = ids[here]

    def _frame_ids(self, ids: np.ndarray) -> list[np.ndarray]:
        """Return the rows of each observation's frames, oldest first."""
        chain = [ids]
        for _ in range(self._depth - 1):
            here = chain[0] >= self.rows.oldest_id
            chain.insert(0, np.where(here, self.rows.column("earlier", chain[0]), NONE))
        return chain

    def holds(self, ids: np.ndarray) -> np.ndarray:
        """Say which of these observations are still here, with all their frames."""
        return self._frame_ids(ids)[0] >= self.rows.oldest_id

    def are_steps(self, ids: np.ndarray) -> np.ndarray:
        """Say which of these rows `transitions` can be given."""
        return self.holds(ids) & self.holds(self.rows.column("previous", ids))

    def observations(self, ids: np.ndarray) -> np.ndarray:  # [N] -> [N, *obs_shape]
        chain = np.stack(self._frame_ids(ids), axis=1)
        pieces = [
            self.rows.column(f"obs{index}", chain[:, -segment.depth :]).reshape(
                len(ids), segment.depth * segment.frame_bytes
            )
            for index, segment in enumerate(self._segments)
        ]
        joined = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=1)
        return joined.view(self._spaces.obs_dtype).reshape(len(ids), *self._spaces.obs_shape)

    def transitions(self, ids: np.ndarray, gamma: float, n_step: int = 1) -> Transitions:
        """Follow each of these steps for up to `n_step`, or as far as its episode has come."""
        column, last = self.rows.column, ids
        rewards = column("rewards", ids)
        discounts = np.full(len(ids), gamma, np.float32)
        for _ in range(n_step - 1):
            following = self._following[last % self.rows.capacity]
            goes_on = (following > last) & ~column("terminated", last)
            last = np.where(goes_on, following, last)
            rewards += goes_on * discounts * column("rewards", last)
            discounts[goes_on] *= gamma
        terminated = column("terminated", last)
        return Transitions(
            self.observations(column("previous", ids)),
            column("actions", ids),
            rewards,
            self.observations(last),
            terminated,
            column("truncated", last),
            discounts * ~terminated,
        )

    def get_state(self) -> StateDict:
        """All but `rows`, which are kept apart since they are large."""
        return {"segments": self._segments, "tails": dict(self._tails)}

    def set_state(self, state: StateDict) -> None:
        """Call this once `rows` are restored."""
        self._segments = [Segment(*each) for each in state["segments"]]
        self._tails = dict(state["tails"])
        if len(self.rows):
            ids = np.arange(self.rows.oldest_id, self.rows.next_id)
            self._link(ids, self.rows.column("previous", ids))
