"""Unrolls from agents that move at their own pace. Each fills a column of its own transitions."""

import numpy as np

from kraal._types import StateDict
from kraal.collect.record import Unroll
from kraal.envs import Spaces


class Columns:
    """For each move of a row, `add_actions` and then `add_outcome`. A row's moves make one story.

    Its extras are the `behaviour_logits`, the discounted `returns` so far that scale rewards, and
    the `ages` that fit the discount, which count an agent's moves in its game.
    """

    def __init__(self, spaces: Spaces, rows: int, steps: int, gamma: float) -> None:
        self._steps, self._gamma, shape = steps, gamma, (rows, steps)
        self._open = {
            "obs": np.zeros((*shape, *spaces.obs_shape), spaces.obs_dtype),
            "actions": np.zeros(shape, spaces.action_type),
            "behaviour_logits": np.zeros(
                (*shape, spaces.act_dim + spaces.continuous_dim), np.float32
            ),
            "rewards": np.zeros(shape, np.float32),
            "returns": np.zeros(shape),
            "ages": np.zeros(shape, np.int64),
            "dones": np.zeros(shape, bool),
            "truncated": np.zeros(shape, bool),
        }
        self._open["state"] = np.zeros((rows, 0), np.float32)  # the agent's, at a column's start
        self._lengths, self._carried = np.zeros(rows, np.int64), np.zeros(rows)
        self._ages = np.zeros(rows, np.int64)
        self._final_obs: list[list[np.ndarray]] = [[] for _ in range(rows)]
        self._full: list[dict[str, np.ndarray]] = []
        self._full_final_obs: list[np.ndarray] = []

    def add_actions(
        self,
        rows: np.ndarray,
        obs: np.ndarray,
        state: np.ndarray,  # from before these actions
        actions: np.ndarray,
        logits: np.ndarray,
    ) -> None:
        arrays, t = self._open, self._lengths[rows]
        arrays["obs"][rows, t], arrays["actions"][rows, t] = obs, actions
        arrays["behaviour_logits"][rows, t] = logits
        if state.size:
            if not arrays["state"].size:
                arrays["state"] = np.zeros((len(self._lengths), state.shape[1]), np.float32)
            arrays["state"][rows[t == 0]] = state[t == 0]

    def add_outcome(
        self, row: int, reward: float, terminated: bool, truncated: bool, next_obs: np.ndarray
    ) -> None:
        arrays, t, done = self._open, self._lengths[row], terminated or truncated
        so_far = self._carried[row] + reward
        arrays["rewards"][row, t], arrays["returns"][row, t] = reward, so_far
        arrays["dones"][row, t], arrays["truncated"][row, t] = done, truncated
        self._carried[row] = 0 if done else self._gamma * so_far
        arrays["ages"][row, t] = age = self._ages[row] + 1
        self._ages[row] = 0 if done else age
        if truncated:
            self._final_obs[row].append(next_obs)
        self._lengths[row] = (t + 1) % self._steps
        if t + 1 == self._steps:
            column = {name: array[row].copy() for name, array in arrays.items()}
            self._full.append(column | {"bootstrap_obs": next_obs})
            self._full_final_obs += self._final_obs[row]
            self._final_obs[row] = []

    def take(self) -> Unroll | None:
        """Return the columns that have filled since the last call."""
        if not self._full:
            return None
        by_row = {name: np.stack([each[name] for each in self._full]) for name in self._full[0]}
        state, bootstrap_obs = by_row.pop("state"), by_row.pop("bootstrap_obs")
        steps = {name: np.ascontiguousarray(each.swapaxes(0, 1)) for name, each in by_row.items()}
        final_obs = np.array(self._full_final_obs, bootstrap_obs.dtype)
        self._full, self._full_final_obs = [], []
        return Unroll(
            extras={name: steps[name] for name in ("behaviour_logits", "returns", "ages")},
            obs=steps["obs"],
            actions=steps["actions"],
            rewards=steps["rewards"],
            dones=steps["dones"],
            truncated=steps["truncated"],
            active=np.ones_like(steps["dones"]),
            reset=steps["truncated"],
            final_obs=final_obs.reshape(-1, *bootstrap_obs.shape[1:]),
            bootstrap_obs=bootstrap_obs,
            state=state,
        )

    def get_state(self) -> StateDict:
        """Call this right after `take`."""
        return {
            "open": {name: array.copy() for name, array in self._open.items()},
            "lengths": self._lengths.copy(),
            "carried": self._carried.copy(),
            "ages": self._ages.copy(),
            "final_obs": [list(each) for each in self._final_obs],
        }

    def set_state(self, state: StateDict) -> None:
        self._open = {name: array.copy() for name, array in state["open"].items()}
        self._lengths, self._carried = state["lengths"].copy(), state["carried"].copy()
        self._ages = state["ages"].copy()
        self._final_obs = [list(each) for each in state["final_obs"]]
