"""Copies of a game, whose agents may take turns and may differ in their spaces."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from kraal._numbers import finite, mean
from kraal.envs._actions import Actions
from kraal.envs._base import EnvOptions, EnvOutputError, UnusableOutputError
from kraal.envs._changes import Changes
from kraal.envs._episodes import CONTINUED, pieces_of
from kraal.envs._gymnasium import SUCCESS
from kraal.envs._make import make_tables
from kraal.envs._nests import from_json
from kraal.envs._observations import LARGEST_FLOAT32, LARGEST_USUAL, Observations
from kraal.envs._places import under
from kraal.envs._spaces import Game, Spaces
from kraal.envs._tables import OWN, STATE, Table, Turn, mask_of


class Outcome(NamedTuple):
    """What has come of an agent's move, by its next turn or by the end of its game."""

    copy: int
    seat: int
    reward: float  # clipped, if that was asked for
    terminated: bool
    truncated: bool
    obs: np.ndarray  # encoded; of no meaning where it terminated


class Finish(NamedTuple):
    copy: int
    returns: list[float]  # of each seat
    steps: int
    infos: dict[str, float]  # the means over its agents of `is_success` and `info_metrics`


class _Seats:
    """The observations of one side, with a row for each of its agents in each copy."""

    def __init__(self, spaces: Spaces, options: EnvOptions, rows: int) -> None:
        assert spaces.observation_space is not None and spaces.action_space is not None
        self.spaces, self.actions = spaces, Actions(from_json(spaces.action_space))
        self._has_state = bool(under([STATE], spaces.critic_obs))
        self.refuses_masks = options.action_masks and bool(spaces.factors) and not spaces.masked
        self.observations = Observations(
            from_json(spaces.observation_space),
            spaces.kinds,
            rows,
            max_side=options.env_dim,
            raw=spaces.raw,
            mask_size=sum(spaces.factors) if spaces.masked else 0,
            precision=spaces.precision,
            standardised=bool(options.normalise_obs),
        )

    def write(self, row: int, turn: Turn, table: Table, first: bool) -> None:
        obs, masks = turn.obs, self.observations.masks
        if self._has_state:
            obs = {**({OWN: obs} if self.spaces.wraps_obs else obs), STATE: table.env.state()}
        self.observations.write(row, obs, first)
        mask = None if turn.over else mask_of(turn)
        if masks is not None:
            masks[row] = True if mask is None else self.actions.allowed(mask)
        elif mask is not None and self.refuses_masks:
            raise UnusableOutputError(
                "an action mask, though it had none at that agent's first turn. Give one there too"
            )


class GameEnvs:
    """Read `moving`, choose an action for each of those turns, and `step`.

    A game that ends is reset at once. Each has a seed, so its state is that seed and its moves.

    Attributes:
        moving: For each copy, the turns of the seats that must move.
    """

    def __init__(
        self, options: EnvOptions, game: Game, count: int, seed: int, restorable: bool
    ) -> None:
        self._options, self._game, self._restorable = options, game, restorable
        self._rng, self._cleanup = np.random.default_rng(seed), ExitStack()
        self.tables = make_tables(options, count, self._cleanup)
        self._seats = [
            _Seats(each.spaces, options, count * len(each.agents)) for each in game.sides
        ]
        self._places = game.places
        bounded = options.scale_rewards or options.clip_rewards
        self._largest_reward = LARGEST_FLOAT32 if bounded else LARGEST_USUAL
        self.steps, self.moving = 0, [list[Turn]() for _ in range(count)]
        self._seeds, self._continued = [0] * count, [False] * count
        self._history: list[list[np.ndarray]] = [[] for _ in range(count)]
        self._seen = [set[int]() for _ in range(count)]  # the seats that are in the game
        self._infos: list[dict[str, list[float]]] = [{} for _ in range(count)]
        self.start_afresh()
        self._changes = Changes(self, options, timed=restorable)

    @property
    def targets(self) -> Sequence[object]:
        return [table.env for table in self.tables]

    def place(self, copy: int, seat: int) -> tuple[int, int]:
        """Return a seat's side, and its row in that side's observations."""
        side, position = self._places[seat]
        return side, copy * len(self._game.sides[side].agents) + position

    def obs(self, side: int) -> np.ndarray:
        return self._seats[side].observations.obs

    def actions(self, side: int) -> Actions:
        return self._seats[side].actions

    def start_afresh(self) -> None:
        for copy in range(len(self.tables)):
            self._reset(copy, int(self._rng.integers(2**31)))

    def step(self, actions: Sequence[Sequence[np.ndarray]]) -> tuple[list[Outcome], list[Finish]]:
        """Take, for each copy, an encoded action for each of its `moving` turns."""
        if self._changes.pending:
            self._changes.make_due()
        self.steps += 1
        outcomes, finishes = [], []
        for copy, table in enumerate(self.tables):
            if self._restorable:
                self._history[copy] += actions[copy]
            outcomes += self._move(copy, actions[copy])
            if table.ended:
                infos = {key: mean(values) for key, values in self._infos[copy].items()}
                finishes.append(Finish(copy, table.returns, table.steps, infos))
                self._reset(copy, int(self._rng.integers(2**31)))
        for side, seats in zip(self._game.sides, self._seats, strict=True):
            if faulty := seats.observations.faulty_row():
                raise self._fault(faulty[0] // len(side.agents), faulty[1])
        return outcomes, finishes

    def _move(self, copy: int, actions: Sequence[np.ndarray]) -> list[Outcome]:
        decoded = {
            turn.seat: self._seats[self._places[turn.seat][0]].actions.decode(action[None])[0]
            for turn, action in zip(self.moving[copy], actions, strict=True)
        }
        try:
            return self._see(copy, self.tables[copy].step(decoded))
        except EnvOutputError as error:
            raise self._fault(copy, error) from None

    def _reset(self, copy: int, seed: int) -> None:
        self._seeds[copy], self._history[copy], self._continued[copy] = seed, [], False
        self._seen[copy], self._infos[copy] = set(), {}
        try:
            self._see(copy, self.tables[copy].reset(seed))
        except EnvOutputError as error:
            raise self._fault(copy, error) from None

    def _see(self, copy: int, turns: list[Turn]) -> list[Outcome]:
        outcomes, seen = [], self._seen[copy]
        for turn in turns:
            side, row = self.place(copy, turn.seat)
            if not turn.terminated:
                self._seats[side].write(row, turn, self.tables[copy], first=turn.seat not in seen)
            if not abs(reward := turn.reward) <= self._largest_reward:
                raise UnusableOutputError(
                    f"the reward {reward:g}, which would overflow. Rescale it"
                )
            if turn.seat in seen:
                reward = float(np.sign(reward)) if self._options.clip_rewards else reward
                ending = turn.terminated, turn.truncated
                outcomes.append(
                    Outcome(copy, turn.seat, reward, *ending, self.obs(side)[row].copy())
                )
            seen.add(turn.seat)
            if turn.over:
                seen.remove(turn.seat)
                for key in (SUCCESS, *self._options.info_metrics):
                    if key in turn.info and (number := finite(turn.info[key])) is not None:
                        self._infos[copy].setdefault(key, []).append(number)
        self.moving[copy] = [turn for turn in turns if not turn.over]
        return outcomes

    def _fault(self, copy: int, error: EnvOutputError) -> EnvOutputError:
        place = f"{self._options.env_name}, copy {copy}, at its step {self.steps}"
        error.args = (f"{place} returned {error}.",)
        return error

    def get_state(self) -> dict[str, object]:
        """Like that of `GymnasiumEnvs`, it leaves out the moves that the last state had."""
        state: dict[str, object] = {
            "seeds": list(self._seeds),
            "actions": [
                np.concatenate([np.zeros(0), *map(np.ravel, each)]) for each in self._history
            ],
            "lengths": [table.steps for table in self.tables],
            "obs": [seats.observations.obs.copy() for seats in self._seats],
            "steps": self.steps,
            "rng": self._rng.bit_generator.state,
        }
        if any(self._continued):
            state[CONTINUED] = list(self._continued)
        self._history, self._continued = [[] for _ in self.tables], [True] * len(self.tables)
        return state

    def set_state(self, state: Mapping[str, Any]) -> bool:
        """Continue from `state`. If that proves impossible, start fresh games and say False."""
        self._rng.bit_generator.state, self.steps = state["rng"], state["steps"]
        if self._changes.any_made:  # the games may have begun before those changes
            self._cleanup.close()
            self.tables = make_tables(self._options, len(self.tables), self._cleanup)
            self._changes.start_over()
        if all(self._replay(copy, state) for copy in range(len(self.tables))):
            for seats, obs in zip(self._seats, state["obs"], strict=True):
                seats.observations.obs[:] = obs
            return True
        self.start_afresh()
        return False

    def _replay(self, copy: int, state: Mapping[str, Any]) -> bool:
        first_step, moves = (
            self.steps - state["lengths"][copy],
            np.concatenate(pieces_of(state, copy)),
        )
        self._changes.make_until(copy, first_step - 1)
        self._reset(copy, state["seeds"][copy])
        self._continued[copy] = True
        for step in range(first_step, self.steps):
            self._changes.make_until(copy, step)
            actions = []
            for turn in self.moving[copy]:
                form = self._seats[self._places[turn.seat][0]].spaces.action_type
                taken, moves = np.split(moves, [max([1, *form.shape])])
                mask, encoder = mask_of(turn), self.actions(self._places[turn.seat][0])
                if not len(taken) or not encoder.is_allowed(taken, mask):
                    return False
                actions.append(taken.astype(form.base).reshape(form.shape))
            self._move(copy, actions)
            if self.tables[copy].ended:
                return False
        places = (self.place(copy, turn.seat) for turn in self.moving[copy])
        return all(
            np.array_equal(self.obs(side)[row], state["obs"][side][row]) for side, row in places
        )

    def close(self) -> None:
        self._changes.close()
        self._cleanup.close()
