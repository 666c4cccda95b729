"""One copy of a Gymnasium vector environment, as rows that each play episodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array, iterate

from kraal.envs._adapters import (
    Info,
    Outcome,
    Start,
    after_reset,
    after_step,
    as_flag,
    as_reward,
    ask_for_masks,
)
from kraal.envs._base import EnvOptions, EnvOutputError, UnusableOutputError

# Is offered a step's observations, rewards and infos, and which rows only went on with their
# episodes. It says whether it has taken those rows, all at once.
Bulk = Callable[[Any, np.ndarray, Info, np.ndarray], bool]


class VectorAdapter:
    """A Gymnasium vector environment, under the autoreset mode that it declares. It never ends."""

    ended, staggered, unclaimed = False, True, 0.0
    bulk: Bulk | None = None  # `step` leaves out the rows that this takes

    def __init__(self, env: gymnasium.vector.VectorEnv, options: EnvOptions) -> None:
        if options.frame_skip or options.life_loss_ends or options.max_episode_steps:
            raise ValueError(
                "a vector environment ends its own episodes. "
                "Leave out frame_skip, life_loss_ends and max_episode_steps"
            )
        self.env, self.rows = env, int(env.num_envs)
        self.observation_space = env.single_observation_space
        self.action_space = env.single_action_space
        self._batched = gymnasium.vector.utils.batch_space(self.observation_space, self.rows)
        # Gymnasium's SyncVectorEnv keeps its mode in a dict that others of its kind overwrite.
        declared = getattr(env.unwrapped, "autoreset_mode", env.metadata.get("autoreset_mode"))
        if declared is None and options.lenient:
            declared = AutoresetMode.NEXT_STEP
        self._mode = None if declared is None else AutoresetMode(declared)
        self._over = np.zeros(self.rows, bool)
        self._starts: list[Start] = []
        self._masks: Sequence[object] | None = None

    def _rows(self, obs: object, infos: Info) -> Iterator[Start]:
        self._masks = None
        for row, each in enumerate(iterate(self._batched, obs)):
            yield row, each, info_of_row(infos, row) if infos else {}

    def reset(self, seed: int | None) -> Sequence[Start]:
        self._over[:], self._starts = False, []
        return list(self._rows(*after_reset(self.env.reset(seed=seed))))

    def step(self, actions: Sequence[object]) -> Sequence[Outcome]:
        if isinstance(self.action_space, Box | Discrete):
            batch: Any = np.array(actions, self.action_space.dtype)
        else:
            empty: Any = create_empty_array(self.action_space, self.rows)
            batch = concatenate(self.action_space, actions, empty)
        obs, *columns, infos = after_step(self.env.step(batch))
        rewards, terminations, truncations = map(np.asarray, columns)
        rows = self._rows(obs, infos)
        usual = terminations.dtype == truncations.dtype == bool and rewards.dtype.kind in "fi"
        if (
            self.bulk
            and usual
            and rewards.shape == terminations.shape == truncations.shape == (self.rows,)
        ):
            others = terminations | truncations | self._over
            if self.bulk(obs, rewards, infos, ~others):
                found = np.flatnonzero(others).tolist()
                rows = ((row, obs[row], info_of_row(infos, row) if infos else {}) for row in found)
        outcomes, self._starts = [], []
        for row, each, info in rows:
            if self._over[row]:  # this step was its reset
                self._starts.append((row, each, info))
                self._over[row] = False
                continue
            terminated, truncated = as_flag(terminations[row]), as_flag(truncations[row])
            over = terminated or truncated
            if over and self._resets_at_once(info):
                if "final_obs" not in info and not terminated:
                    raise EnvOutputError('a time-out without the info "final_obs" of SAME_STEP')
                self._starts.append((row, each, info))
                each, info = info.get("final_obs", each), info.get("final_info", {})
            elif over:
                self._over[row] = True
                each = each.copy() if isinstance(each, np.ndarray) else deepcopy(each)
            reward = as_reward(rewards[row])
            outcomes.append((row, each, info, reward, terminated, truncated, over))
        return outcomes

    def _resets_at_once(self, last_info: Info) -> bool:
        """Whether a row whose episode ends with this info has started its next one already."""
        if self._mode is None and "final_obs" in last_info:
            self._mode = AutoresetMode.SAME_STEP
        if self._mode is None:
            raise UnusableOutputError(
                "the end of an episode, and it does not declare how it resets. Set its "
                'metadata["autoreset_mode"] to a gymnasium.vector.AutoresetMode: SAME_STEP if that '
                "step's observation starts the next episode, or NEXT_STEP if the next step's does"
            )
        if self._mode is AutoresetMode.NEXT_STEP and "final_obs" in last_info:
            raise UnusableOutputError(
                'the info "final_obs", as if it had reset already, though its autoreset_mode is '
                "NEXT_STEP. Declare AutoresetMode.SAME_STEP, or leave that key out"
            )
        return self._mode is AutoresetMode.SAME_STEP

    def restart(self) -> Sequence[Start]:
        if self._mode is AutoresetMode.DISABLED and self._over.any():
            over, self._over = self._over, np.zeros(self.rows, bool)
            rows = self._rows(*after_reset(self.env.reset(options={"reset_mask": over.copy()})))
            return [start for start in rows if over[start[0]]]
        return self._starts

    def action_mask(self, row: int) -> object:
        if self._masks is None:
            self._masks = ask_for_masks(self.env)
        call = getattr(self.env.unwrapped, "call", None)
        # A missing method would end an AsyncVectorEnv's workers, so ask first.
        if self._masks is None and call and all(call("has_wrapper_attr", "action_masks")):
            self._masks = call("action_masks")
        return None if self._masks is None else self._masks[row]


def info_of_row(infos: Info, row: int) -> Info:
    """One row of a vector environment's info, in which `_key` says which rows have `key`."""
    info: dict[str, object] = {}
    for key, values in infos.items():
        present = infos.get(f"_{key}")
        if str(key).startswith("_") or (present is not None and not present[row]):
            continue
        if isinstance(values, Mapping):
            info[key] = info_of_row(values, row)
        else:
            with suppress(LookupError, TypeError):  # a figure of the whole batch
                info[key] = values[row]
    return info
