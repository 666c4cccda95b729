"""Which agents share a policy, and whether they play against each other."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from kraal.envs._actions import Actions
from kraal.envs._adapters import GameError
from kraal.envs._base import EnvOptions, EnvOutputError
from kraal.envs._encoding import Encoding
from kraal.envs._folders import staying_here
from kraal.envs._gymnasium import MASK, lay_out
from kraal.envs._make import describe, make_tables
from kraal.envs._spaces import Game, MaskSource, Side, Spaces
from kraal.envs._survey import Ranges
from kraal.envs._tables import OWN, STATE, Table, Turn, mask_of, state_space

MOST_STEPS, MOST_GAMES = 1_000, 40  # of random play, which finds out what kind of game it is
LONGEST_S = 5.0
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]*")  # of a policy; it is part of files' and metrics'


class Rules(NamedTuple):
    """The settings of the same names."""

    policies: Mapping[str, Sequence[str]]
    self_play: bool | None
    critic_state: bool


def group_agents(
    agents: Sequence[str], spaces: Sequence[object], chosen: Mapping[str, Sequence[str]]
) -> dict[str, list[int]]:
    """Return the seats of each policy, or raise ValueError. `spaces` has each agent's."""
    groups: dict[str, list[int]] = {name: [] for name in chosen}
    for seat, agent in enumerate(agents):
        names = [n for n, patterns in chosen.items() if any(_matches(agent, p) for p in patterns)]
        if len(names) > 1:
            raise ValueError(f"policies gives {agent} to {' and '.join(names)}. Give it to one")
        name = names[0] if names else _usual_name(agent, seat, spaces, groups, chosen)
        members = groups.setdefault(name, [])
        if members and spaces[members[0]] != spaces[seat]:
            raise ValueError(
                f"policies gives {agents[members[0]]} and {agent} to {name}, and their spaces "
                f"differ: {spaces[members[0]]} and {spaces[seat]}. Give each a policy of its own"
            )
        members.append(seat)
    for name in (name for name, seats in groups.items() if not seats):
        raise ValueError(f"policies gives {name} {[*chosen[name]]}, and its agents are {[*agents]}")
    return groups


def _matches(agent: str, pattern: str) -> bool:
    return agent == pattern or fnmatchcase(agent, pattern)


def _usual_name(
    agent: str,
    seat: int,
    spaces: Sequence[object],
    groups: Mapping[str, list[int]],
    chosen: Mapping[str, object],
) -> str:
    """Its name without a final number. Others of that name with other spaces get another."""
    stem = "_".join(re.findall(r"[A-Za-z0-9]+", agent.rstrip("0123456789"))) or "agent"
    for name in (stem, *(f"{stem}-{number}" for number in range(2, len(spaces) + 2))):
        if name not in chosen and (name not in groups or spaces[groups[name][0]] == spaces[seat]):
            break
    return name


class _Play(NamedTuple):
    """What random play has shown."""

    first_turns: dict[int, Turn]  # by seat
    returns: np.ndarray  # [games, seats], the last of which may not have ended


def _play_at_random(
    table: Table, watch: Callable[[Turn], None], enough: Callable[[np.ndarray], bool]
) -> _Play:
    rng, deadline = np.random.default_rng(0), time.monotonic() + LONGEST_S
    actions = [Actions(table.env.action_space(agent)) for agent in table.agents]
    first_turns: dict[int, Turn] = {}
    returns: list[list[float]] = []
    turns: list[Turn] = []
    for _ in range(MOST_STEPS):
        if table.ended:
            if len(returns) == MOST_GAMES:
                break
            turns = table.reset(len(returns))
            returns.append([])
        moving = [turn for turn in turns if not turn.over]
        for turn in moving:
            first_turns.setdefault(turn.seat, turn)
            watch(turn)
        turns = table.step({t.seat: actions[t.seat].random(mask_of(t), rng) for t in moving})
        returns[-1] = list(table.returns)
        if time.monotonic() > deadline or enough(np.array(returns)):
            break
    return _Play(first_turns, np.array(returns))


def _sums_to_zero(returns: np.ndarray) -> bool:
    return bool(np.allclose(returns.sum(1), 0, atol=1e-6 * abs(returns).max()))


def are_opposed(returns: np.ndarray, groups: Sequence[Sequence[int]], by_turns: bool) -> bool:
    """Judge by games' returns [games, seats] whether what one side gains, another loses."""
    if returns.shape[1] < 2:
        return False
    if not returns.any():  # a game of turns that random play seldom decides, such as chess
        return by_turns
    if _sums_to_zero(returns):
        return True
    if len(groups) == 1:
        # Players may win 1 and lose 0. Agents that are all paid alike are a team.
        return by_turns and not np.allclose(returns, returns[:, :1])
    sides = np.stack([returns[:, seats].mean(1) for seats in groups], 1)
    standard = (sides - sides.mean(0)) / (sides.std(0) + 1e-12)
    if by_turns and not np.allclose(returns, returns[:, :1]):
        return bool(standard.sum(1).var() <= standard.var(0).sum())
    return len(sides) >= 10 and bool(standard.sum(1).var() < 0.7 * standard.var(0).sum())


def _side_spaces(
    table: Table, turn: Turn, options: EnvOptions, seen: Ranges, state: gymnasium.Space[Any] | None
) -> Spaces:
    agent, encoding = table.agents[turn.seat], Encoding()
    space, example = table.env.observation_space(agent), turn.obs
    actions, source = table.env.action_space(agent), None
    if options.action_masks and Actions(actions).factors and mask_of(turn) is not None:
        in_obs = isinstance(example, Mapping) and MASK in example
        source = "observation" if in_obs else "info"
    if state is not None:
        wraps = not isinstance(space, gymnasium.spaces.Dict)
        parts = [(OWN, space)] if wraps else [*space.spaces.items()]
        space = gymnasium.spaces.Dict([*parts, (STATE, state)])
        example = {OWN: example} if wraps else example
        options = replace(options, critic_obs=[*options.critic_obs, STATE])
    wanted = options.obs_kind
    if isinstance(wanted, Mapping):  # a key may be another side's
        wanted = {
            key: kind for key, kind in wanted.items() if key in encoding.kinds(space, example, None)
        }
    kinds = encoding.kinds(space, example, wanted)
    precision = seen.precision(dict.fromkeys(seen.names, "vector") | kinds, options.raw_obs)
    precision = "usual" if options.normalise_obs is False else precision
    mask_source: MaskSource | None = source  # type: ignore[assignment]
    _, spaces = lay_out(options, space, actions, Actions(actions), kinds, mask_source, precision, 1)
    return replace(spaces, wraps_obs=state is not None and wraps)


def describe_game(options: EnvOptions, rules: Rules) -> Spaces:
    """Return what `describe` does or, for a game or for several policies, spaces with a `game`."""
    known, plain = options.known_spaces, None
    if known is not None and known.game is None:
        return describe(options)
    try:
        plain = describe(replace(options, known_spaces=None))
    except GameError:
        pass
    else:
        if not plain.team:
            return plain
    try:
        with staying_here(), ExitStack() as cleanup:
            [table] = make_tables(options, 1, cleanup)
            return _explore(table, options, rules, plain)
    except EnvOutputError as error:
        raise ValueError(f"it returned {error}") from error
    except ValueError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise ValueError(f"it cannot be played: {error!r}") from error


def _explore(table: Table, options: EnvOptions, rules: Rules, team: Spaces | None) -> Spaces:
    env, agents, known = table.env, [str(agent) for agent in table.agents], options.known_spaces
    spaces = [(env.observation_space(each), env.action_space(each)) for each in table.agents]
    groups = group_agents(agents, spaces, rules.policies)
    turns = hasattr(env, "agent_iter")
    by_turns = turns and not getattr(env, "metadata", {}).get("is_parallelizable")
    like_agents = team is not None and len(groups) == 1 and not rules.critic_state and not known
    if team is not None and like_agents and rules.self_play is False:
        return team
    ranges = {seat: each for seats in groups.values() for each in [Ranges()] for seat in seats}

    def watch(turn: Turn) -> None:
        ranges[turn.seat].add_observation(spaces[turn.seat][0], turn.obs)

    play = _play_at_random(table, watch, lambda returns: like_agents and not _sums_to_zero(returns))
    opposed = rules.self_play
    if opposed is None:
        opposed = are_opposed(play.returns, [*groups.values()], by_turns)
    if team is not None and like_agents and not opposed:
        return team
    table.reset(0)
    state, sides = state_space(table) if rules.critic_state else None, []
    for name, seats in groups.items():
        seen = [play.first_turns[seat] for seat in seats if seat in play.first_turns]
        unseen = Turn(seats[0], spaces[seats[0]][0].sample(), {}, 0.0, False, False)
        turn = next((each for each in seen if mask_of(each) is not None), [*seen, unseen][0])
        own = _side_spaces(table, turn, options, ranges[seats[0]], state)
        sides.append(Side(name, tuple(agents[seat] for seat in seats), own))
    game = Game(tuple(sides), tuple(agents), turns, opposed)
    if known and known.game and known.game == replace(game, opposed=known.game.opposed):
        return known  # a run keeps what it found at its start
    return replace(sides[0].spaces, game=game)
