"""Copies of any environment but an Atari game, as a `VectorEnv`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import gymnasium
import numpy as np

from kraal._numbers import finite
from kraal.capture import layers
from kraal.envs._adapters import (
    EnvAdapter,
    GymnasiumAdapter,
    Info,
    PettingZooAdapter,
    Start,
)
from kraal.envs._base import EnvOptions, EnvOutputError, Scoreboard, Step, UnusableOutputError
from kraal.envs._changes import Changes
from kraal.envs._encoding import Encoding
from kraal.envs._episodes import CONTINUED, pieces_of
from kraal.envs._goals import has_goals
from kraal.envs._lay_out import lay_out
from kraal.envs._observations import LARGEST_FLOAT32, LARGEST_USUAL, Observations, Watcher
from kraal.envs._spaces import MaskSource, Precision, Spaces
from kraal.envs._vector_adapter import VectorAdapter

log = logging.getLogger("kraal")

MASK, SUCCESS = "action_mask", "is_success"


class LateMaskError(UnusableOutputError):
    """A mask came from `source`, and observations have no room for one."""

    source: MaskSource | None = None


class GymnasiumEnvs:
    """Steps its copies in turn. Each is seeded once, as Gymnasium has it.

    They have no snapshots, so if they are to be `restorable`, each episode gets a seed, and its
    state is that seed and its actions.
    """

    def __init__(
        self,
        options: EnvOptions,
        encoding: Encoding,
        build: Callable[[], Sequence[EnvAdapter]],
        rng: np.random.Generator,
        restorable: bool,
    ) -> None:
        self._build, copies = build, build()
        self._options, self._copies, self._rng, self._restorable = options, copies, rng, restorable
        self._encoding = encoding
        self._seeds: list[int | None] = [None] * len(copies)
        self._history: list[list[object]] = [[] for _ in copies]
        self._continued = [False] * len(copies)  # an earlier state holds the start of the history
        self._largest_reward = LARGEST_USUAL
        if options.scale_rewards or options.clip_rewards:
            self._largest_reward = LARGEST_FLOAT32
        self._steps, self._warned = 0, set[str]()
        self._rows, self._team = copies[0].rows, isinstance(copies[0], PettingZooAdapter)
        self._actions = encoding.actions(copies[0].action_space)
        self.scores = Scoreboard(len(copies) * (1 if self._team else self._rows))
        self.active = np.zeros(len(copies) * self._rows, bool)
        self.time_limit = options.max_episode_steps or _own_time_limit(copies[0].env)
        self._index = 0  # of the copy at work
        try:
            for self._index in range(len(copies)):
                starts = self._reset_copy()
                if self._index == 0:
                    self._describe(starts)
                self._begin(starts)
            self._check_finite()
        except EnvOutputError as error:
            raise self._fault(error) from None
        self._changes = Changes(self, options, timed=restorable)

    @property
    def steps(self) -> int:
        return self._steps

    @property
    def targets(self) -> Sequence[object]:
        return [copy.env for copy in self._copies]

    @property
    def copies(self) -> Sequence[EnvAdapter]:
        return self._copies

    def start_afresh(self) -> None:
        for index in range(len(self._copies)):
            self._index = index
            self._begin(self._reset_copy())

    def _describe(self, starts: Sequence[Start]) -> None:
        options, copy = self._options, self._copies[0]
        space, known = copy.observation_space, options.known_spaces
        self._first_obs = starts[0][1]
        self._kinds = self._encoding.kinds(space, self._first_obs, options.obs_kind)
        self._mask_source = next(filter(None, (self._find_mask(*start) for start in starts)), None)
        if known is not None and known.kinds.keys() == self._kinds.keys():
            self._kinds = self._encoding.kinds(space, None, known.kinds)
            self._mask_source = known.mask_source and (self._mask_source or known.mask_source)
        self._refuses_masks = self.may_be_masked and not self._mask_source and not options.lenient
        offered = any(hasattr(layer, "action_masks") for layer in layers(copy.env))
        self._asks_for_masks = self._refuses_masks and offered
        precision = options.obs_precision if known is None else known.precision
        precision = self._encoding.precision or precision
        self._observations, self.spaces = self.lay_out(precision)
        self.obs = self._observations.obs

    def lay_out(self, precision: Precision) -> tuple[Observations, Spaces]:
        """Return empty rows for observations at this precision, and the spaces that fit them."""
        copy = self._copies[0]
        observations, found = lay_out(
            self._options,
            copy.observation_space,
            copy.action_space,
            self._actions,
            self._kinds,
            self._mask_source,
            precision,
            len(self.active),
        )
        goals = isinstance(copy, GymnasiumAdapter) and has_goals(copy.env, found)
        return observations, replace(found, rows=self._rows, team=self._team, goals=goals)

    @property
    def may_be_masked(self) -> bool:
        obeyed = self._options.action_masks and self._encoding.obeys_masks
        return obeyed and bool(self._actions.factors)

    def _find_mask(self, row: int, obs: object, info: Info) -> MaskSource | None:
        if not self.may_be_masked:
            return None
        if isinstance(obs, Mapping) and MASK in obs:
            return "observation"
        if info.get(MASK) is not None:
            return "info"
        return None if self._copies[0].action_mask(row) is None else "method"

    def watch(self, watcher: Watcher) -> None:
        """Call this before any step. It is shown the first observation, and all later ones."""
        self._observations.watch(watcher)
        self._observations.write(int(self.active.argmax()), self._first_obs, True)

    def step(self, actions: np.ndarray) -> Step:
        if self._changes.pending:
            self._changes.make_due()
        self._steps += 1
        size, rows = len(self.active), self._rows
        step = Step(np.zeros(size, np.float32), ~self.active, np.zeros(size, bool), {})
        decoded = self._actions.decode(actions)
        if self._restorable and not isinstance(self._copies[0], VectorAdapter):
            taken = actions.reshape(-1, rows, *actions.shape[1:]) if self._team else actions
            for history, action in zip(self._history, taken.tolist(), strict=True):
                history.append(action)
        try:
            self._play(range(len(self._copies)), decoded, step)
            self._check_finite()
        except EnvOutputError as error:
            raise self._fault(error) from None
        if self._options.clip_rewards:
            np.sign(step.rewards, out=step.rewards)
        return step

    def _play(
        self, indices: range, actions: Sequence[object], step: Step, reset: bool = True
    ) -> None:
        """Step these copies with an action for each of their rows, and fill in `step`."""
        rows, team, masked = self._rows, self._team, self._mask_source
        write, score, rewards = self._observations.write, self.scores.add, step.rewards
        largest, asks, listener = self._largest_reward, self._asks_for_masks, self._options.listener
        for start, index in enumerate(indices):
            self._index, copy, total = index, self._copies[index], 0.0
            if rows > 1 and isinstance(copy, VectorAdapter) and not (masked or asks or listener):
                copy.bulk = partial(
                    self._take_in_bulk, slice(index * rows, (index + 1) * rows), step
                )
            outcomes = copy.step(actions[start * rows : (start + 1) * rows])
            for place, obs, info, reward, terminated, truncated, over in outcomes:
                row = index * rows + place
                write(row, obs, False)
                if not -largest <= reward <= largest:
                    raise UnusableOutputError(
                        f"the reward {reward:g}, which would overflow in learning. Keep its size "
                        f"below {largest:.0e}, by rescaling or clipping it"
                    )
                rewards[row] = reward
                if masked:
                    self._write_mask(place, obs, info, needed=not over)
                elif (asks or MASK in info) and not over:
                    self._refuse_mask(place, info)
                if listener:
                    action, told = actions[start * rows + place], self._with_mask(row, info)
                    listener.step(row, action, obs, told, reward, terminated and over, truncated)
                if team:
                    total += reward
                else:
                    score(row, reward, over)
                if terminated or truncated:
                    step.dones[row], step.truncated[row] = True, not terminated
                    if over:
                        self._check_finite(slice(row, row + 1))
                        step.final_obs[row], self.active[row] = self.obs[row].copy(), False
                        self._note_info(info)
            if team:  # its score is the mean over its agents
                score(index, (total + copy.unclaimed) / rows, copy.ended)
            if not copy.ended and copy.staggered:
                self._begin(copy.restart())
            elif copy.ended and reset:
                self._begin(self._reset_copy())

    def _take_in_bulk(
        self,
        rows: slice,
        step: Step,
        obs: object,
        rewards: np.ndarray,
        infos: Info,
        usual: np.ndarray,
    ) -> bool:
        """Do for many rows what `_play` does for one, unless one of them needs its checks."""
        if MASK in infos or not abs(rewards).max() <= self._largest_reward:
            return False
        if not self._observations.write_many(rows, obs):
            return False
        step.rewards[rows] = rewards = rewards * usual
        self.scores.add_many(rows, rewards, usual)
        return True

    def _reset_copy(self, seed: int | None = None) -> Sequence[Start]:
        index = self._index
        if seed is None and (self._restorable or self._seeds[index] is None):
            seed = int(self._rng.integers(2**31))
        if seed is not None:
            self._seeds[index], self._history[index] = seed, []
            self._continued[index] = False
        self.active[index * self._rows : (index + 1) * self._rows] = False
        return self._copies[index].reset(seed)

    def _begin(self, starts: Sequence[Start]) -> None:
        for place, obs, info in starts:
            row = self._index * self._rows + place
            self._observations.write(row, obs, True)
            self.active[row] = True
            if self._mask_source:
                self._write_mask(place, obs, info, needed=True)
            elif self._asks_for_masks or MASK in info:
                self._refuse_mask(place, info)
            if self._options.listener:
                self._options.listener.start(row, obs, self._with_mask(row, info))

    def _with_mask(self, row: int, info: Info) -> Info:
        masks = self._observations.masks
        return info if masks is None else {**info, MASK: masks[row].astype(np.int8)}

    def _write_mask(self, place: int, obs: Any, info: Info, needed: bool) -> None:
        """An episode's last observation needs no mask, and often has one that allows nothing."""
        mask = None
        if needed and self._mask_source == "method":
            mask = self._copies[self._index].action_mask(place)
        elif needed:
            mask = (info if self._mask_source == "info" else obs).get(MASK)
        assert self._observations.masks is not None
        allowed = True if mask is None else self._actions.allowed(mask)
        self._observations.masks[self._index * self._rows + place] = allowed

    def _refuse_mask(self, place: int, info: Info) -> None:
        in_info = self._refuses_masks and info.get(MASK) is not None
        if in_info or (
            self._asks_for_masks and self._copies[self._index].action_mask(place) is not None
        ):
            error = LateMaskError(
                "an action mask, though it had none at the start, so the policy has no input for "
                "one. Give a mask at reset() too, of ones if all is allowed, or set action_masks "
                "to false"
            )
            error.source = "info" if in_info else "method"
            raise error

    def _note_info(self, info: Info) -> None:
        keys = set(self._options.info_metrics)
        if SUCCESS in info:
            keys.add(SUCCESS)
        for key in keys:
            if (number := finite(info.get(key))) is not None:
                self.scores.note(key, number, playing=self._index if self._team else None)
            elif key not in self._warned:
                self._warned.add(key)
                log.warning(
                    "An episode ended without a finite number in info[%r], so mean_info_%s leaves "
                    "it out. Its info had: %s.",
                    key,
                    key,
                    ", ".join(map(str, info)) or "nothing",
                )

    def _check_finite(self, rows: slice = slice(None)) -> None:
        if faulty := self._observations.faulty_row(rows):
            self._index = faulty[0] // self._rows
            raise faulty[1]

    def _fault(self, error: EnvOutputError) -> EnvOutputError:
        """Add the place, and a remedy if it has none."""
        place = f"{self._options.env_name}, copy {self._index}, at its step {self._steps}"
        remedy = " Correct the environment; `kraal check` helps to find why."
        if isinstance(error, UnusableOutputError):
            remedy = ""
        error.args = (f"{place} returned {error}.{remedy}",)
        return error

    def get_state(self) -> dict[str, object]:
        if not self._restorable:
            raise RuntimeError("No actions were recorded. Pass restorable=True to make_envs.")
        dtype = self.spaces.action_type.base
        state: dict[str, object] = {
            "seeds": list(self._seeds),
            "actions": [np.array(history, dtype) for history in self._history],
            "obs": self.obs.copy(),
            "steps": self._steps,
            "rng": self._rng.bit_generator.state,
        }
        if any(self._continued):
            state[CONTINUED] = list(self._continued)
        if self._options.states_in_pieces:
            self._history = [[] for _ in self._copies]
            self._continued = [True] * len(self._copies)
        return state

    def set_state(self, state: Mapping[str, Any]) -> bool:
        self._rng.bit_generator.state = state["rng"]
        self._steps = state["steps"]
        if self._changes.any_made:  # the episodes may have begun before those changes
            close_all(self.targets)
            self._copies = self._build()
            self._changes.start_over()
        self.scores = Scoreboard(len(self.scores.rewards))
        restored, scored = True, len(self.scores.rewards) // len(self._copies)
        for self._index, seed in enumerate(state["seeds"]):
            rows = slice(self._index * self._rows, (self._index + 1) * self._rows)
            replayed = self._replay(seed, pieces_of(state, self._index))
            if replayed and (self.obs[rows] == state["obs"][rows])[self.active[rows]].all():
                self.obs[rows] = state["obs"][rows]
                continue
            restored = False
            self._changes.make_until(self._index, self._steps - 1)
            for index in range(self._index * scored, (self._index + 1) * scored):
                self.scores.rewards[index], self.scores.steps[index] = 0.0, 0
            self._begin(self._reset_copy())
        self.scores.take()
        return restored

    def _replay(self, seed: int, pieces: Sequence[np.ndarray]) -> bool:
        """Play an unfinished episode again. False if it ends this time."""
        copy, size = self._copies[self._index], len(self.active)
        first_step = self._steps - sum(map(len, pieces))
        self._changes.make_until(self._index, first_step - 1)
        self._begin(self._reset_copy(seed))
        if self._options.states_in_pieces:
            self._continued[self._index] = True
        else:
            self._history[self._index] = [taken for piece in pieces for taken in piece.tolist()]
        unused = Step(np.zeros(size), np.zeros(size, bool), np.zeros(size, bool), {})
        for step, taken in enumerate(chain.from_iterable(pieces), first_step):
            self._changes.make_until(self._index, step)
            decoded = self._actions.decode(taken if self._team else taken[None])
            self._play(range(self._index, self._index + 1), decoded, unused, reset=False)
            if copy.ended:
                return False
        return True

    def render(self) -> np.ndarray:
        picture = self._copies[0].env.render()
        return np.asarray(picture[0] if isinstance(self._copies[0], VectorAdapter) else picture)

    def close(self) -> None:
        self._changes.close()
        close_all(self.targets)
        self._copies = []


def _own_time_limit(env: object) -> int | None:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            return env._max_episode_steps
        env = env.env
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def close_all(envs: Sequence[object]) -> None:
    """Close every one, even if another fails to."""
    with ExitStack() as closing:
        for env in envs:
            if hasattr(env, "close"):
                closing.callback(env.close)
