"""Whole games between a policy and an opponent, from each seat in turn."""

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np

from kraal._numbers import finite, mean
from kraal.envs import EnvOptions, EnvOutputError
from kraal.envs._gymnasium import SUCCESS
from kraal.envs._make import make_tables
from kraal.envs._spaces import Game
from kraal.envs._tables import Table
from kraal.errors import RunError
from kraal.learning.ratings import Z_95, margin, wilson_interval
from kraal.policies.evaluation import MAX_STEPS, Recording, Scores, picture_of, to_the_end
from kraal.policies.players import Player, player_for


@dataclass(frozen=True)
class MatchScores(Scores):
    """The `Scores` of a game's policy. Against an opponent, a game's score is the policy's own.

    Attributes:
        seats: What the policy played as in each game: an agent, or a side. Empty if it played all.
        outcomes: 1 for each game that it won, 0 for a draw and -1 for a loss. Likewise.
        by_policy: The mean score of each side's agents, over the games that the policy played them.
    """

    seats: list[str] = field(default_factory=list)
    outcomes: list[int] = field(default_factory=list)
    by_policy: dict[str, float] = field(default_factory=dict)

    @property
    def wins(self) -> int:
        return self.outcomes.count(1)

    @property
    def draws(self) -> int:
        return self.outcomes.count(0)

    @property
    def losses(self) -> int:
        return self.outcomes.count(-1)

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% interval of the mean score. One game has none."""
        if self.std is None:
            return None
        if self.outcomes and {*self.scores} <= {
            -1,
            0,
            1,
        }:  # games that all end alike still leave doubt
            low, high = wilson_interval((self.mean + 1) / 2, self.episodes)
            return 2 * low - 1, 2 * high - 1
        reach = Z_95 * self.std / math.sqrt(self.episodes)
        return self.mean - reach, self.mean + reach

    @property
    def win_interval(self) -> tuple[float, float] | None:
        """The 95% interval of the share of games that it wins."""
        return wilson_interval(self.wins / self.episodes, self.episodes) if self.outcomes else None

    def by_seat(self) -> dict[str, list[int]]:
        """Return the wins, draws and losses from each seat."""
        games = list(zip(self.seats, self.outcomes, strict=True))
        return {seat: [games.count((seat, each)) for each in (1, 0, -1)] for seat in self.seats}

    def as_dict(self) -> dict[str, object]:
        own: dict[str, object] = {"interval": self.interval, "by_policy": self.by_policy}
        if self.outcomes:
            names = ("wins", "draws", "losses", "win_interval")
            own |= {name: getattr(self, name) for name in names} | {"by_seat": self.by_seat()}
        return super().as_dict() | own


@dataclass
class Match:
    """With an `opponent`, the policy takes each of its camps in turn, and that takes the rest.

    Without one, the policy plays all its sides, and `frozen` has the players of any others.
    """

    game: Game
    options: EnvOptions
    policy: Player
    own_sides: Sequence[str]
    opponent: Player | None
    frozen: Mapping[str, Player]
    seed: int
    max_steps: int | None = None
    place: tuple[int, int] = (0, 0)  # the game and the step being played

    def play(self, count: int, video: Recording | None = None) -> MatchScores:
        """Play `count` games, and record the first."""
        return to_the_end(self.stepwise(count, video), count, lambda: self.place)

    def stepwise(
        self, count: int, video: Recording | None = None
    ) -> Generator[None, None, MatchScores]:
        """The same, with a pause before each step."""
        game, self._rng = self.game, np.random.default_rng(self.seed)
        side_of = [game.sides[side].name for side, _ in game.places]
        own = [seat for seat, name in enumerate(side_of) if name in self.own_sides]
        camps = [(name, seats) for name, seats in game.camps.items() if seats[0] in own]
        scores, steps, seats, outcomes, cut_short = [], [], [], [], 0
        by_policy: dict[str, list[float]] = {}
        self._infos: dict[str, list[float]] = {}
        with ExitStack() as cleanup:
            table = self._open(cleanup, render=video is not None)
            for index in range(count):
                name, played = camps[index % len(camps)] if self.opponent else ("", own)
                players = [
                    self.policy if seat in played else self.opponent or self.frozen[side]
                    for seat, side in enumerate(side_of)
                ]
                yield from self._play_one(table, players, index, None if index else video)
                scores.append(mean([table.returns[seat] for seat in played]))
                steps.append(table.steps)
                cut_short += not table.ended
                for seat in played:
                    by_policy.setdefault(side_of[seat], []).append(table.returns[seat])
                if self.opponent:
                    seats.append(name)
                    outcomes.append(
                        int(np.sign(margin(table.returns, played, [*game.camps.values()])))
                    )
        info, means = ({k: mean(v) for k, v in each.items()} for each in (self._infos, by_policy))
        return MatchScores(scores, steps, cut_short, info, seats, outcomes, means)

    def _open(self, cleanup: ExitStack, render: bool) -> Table:
        name = self.options.env_name
        try:
            [table] = make_tables(self.options, 1, cleanup, render)
        except Exception as error:  # the user's code may raise anything
            raise RunError(f"{name} cannot be built: {error}") from error
        if (agents := tuple(map(str, table.agents))) != self.game.agents:
            raise RunError(
                f"{name} has the agents {[*agents]}, and the run had {[*self.game.agents]}. "
                "Use the environment as it was in training."
            )
        return table

    def _play_one(
        self, table: Table, players: Sequence[Player], index: int, video: Recording | None
    ) -> Generator[None, None, None]:
        try:
            turns = table.reset(int(self._rng.integers(2**31)))
            while not table.ended and table.steps < (self.max_steps or MAX_STEPS):
                self.place = index, table.steps
                yield
                if video is not None:
                    video.add(picture_of(table.env))
                moving = [turn for turn in turns if not turn.over]
                turns = table.step(
                    {t.seat: players[t.seat].act(table, t, self._rng) for t in moving}
                )
                for turn in (each for each in turns if each.over):
                    for key in (SUCCESS, *self.options.info_metrics):
                        if (number := finite(turn.info.get(key))) is not None:
                            self._infos.setdefault(key, []).append(number)
        except EnvOutputError as error:
            raise RunError(f"{self.options.env_name} returned {error}.") from error
        finally:
            for player in players:
                player.reset(table)
        if video is not None:  # the last move decides the game
            video.add(picture_of(table.env))


def match_of(
    policy: object,  # a `GamePolicy`, or with `game` a function
    options: EnvOptions,
    seed: int,
    opponent: object,  # "random", a function, a policy, or None for the run's own sides
    frozen: Mapping[str, object],
    sample: bool = False,
    max_steps: int | None = None,
    game: Game | None = None,
) -> Match:
    game = game or policy.spaces.game  # type: ignore[attr-defined]
    assert game is not None
    own = getattr(policy, "policies", [side.name for side in game.sides])
    others = {side.name for side in game.sides if side.name not in own}
    if opponent is not None and len(game.camps) < 2:
        raise RunError("The game has one agent, and so no place for an opponent. Leave it out.")
    if opponent is None and (missing := others - frozen.keys()):
        raise RunError(f"The run has no policy of its own for {min(missing)}. Give an opponent.")
    players = {name: player_for(frozen[name], sample=True) for name in others & frozen.keys()}
    rival = None if opponent is None else player_for(opponent, sample)
    return Match(game, options, player_for(policy, sample), [*own], rival, players, seed, max_steps)
