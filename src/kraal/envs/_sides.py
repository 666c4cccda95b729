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
from kraal.envs._gymnasium import MASK
from kraal.envs._lay_out import lay_out
from kraal.envs._make import describe, make_tables
from kraal.envs._spaces import Game, MaskSource, Side, Spaces
from kraal.envs._survey import Ranges
from kraal.envs._tables import OWN, STATE, Table, Turn, mask_of, state_space

MOST_STEPS, MOST_GAMES = 1_000, 40  # of random play, which finds out what kind of game it is
LONGEST_S = 5.0
LEAST_GAINS, LEAST_GAMES = 3, 10  # to judge by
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
    rewards: np.ndarray  # [steps, seats]
    returns: np.ndarray  # [games, seats] of those that ended


def _play_at_random(
    table: Table, watch: Callable[[Turn], None], only_while_zero_sum: bool
) -> _Play:
    rng, deadline = np.random.default_rng(0), time.monotonic() + LONGEST_S
    actions = [Actions(table.env.action_space(agent)) for agent in table.agents]
    first_turns: dict[int, Turn] = {}
    rewards: list[np.ndarray] = []
    returns: list[list[float]] = []
    turns = table.reset(0)
    while len(rewards) < MOST_STEPS and len(returns) < MOST_GAMES:
        moving, before = [turn for turn in turns if not turn.over], np.array(table.returns)
        for turn in moving:
            first_turns.setdefault(turn.seat, turn)
            watch(turn)
        turns = table.step({t.seat: actions[t.seat].random(mask_of(t), rng) for t in moving})
        rewards.append(table.returns - before)
        if table.ended:
            returns.append(table.returns)
            turns = table.reset(len(returns))
        if time.monotonic() > deadline or (only_while_zero_sum and not _sum_to_zero(rewards[-1])):
            break
    return _Play(first_turns, np.array(rewards), np.reshape(returns, (-1, len(actions))))


def _sum_to_zero(rewards: np.ndarray) -> bool:  # [..., seats]
    return bool(np.allclose(rewards.sum(-1), 0, atol=1e-6 * abs(rewards).max()))


def _are_opposed(play: _Play, groups: Sequence[Sequence[int]], by_turns: bool) -> bool:
    """Judge whether what one side gains, another loses."""
    if play.rewards.shape[1] < 2:
        return False
    if not play.rewards.any():  # a game of turns that random play seldom decides, such as chess
        return by_turns
    if _sum_to_zero(play.rewards) or (play.returns.any() and _sum_to_zero(play.returns)):
        return True
    if len(groups) == 1 and not by_turns:
        return False
    camps = groups if len(groups) > 1 else [[seat] for seat in groups[0]]
    rewards, returns = (np.stack([x[:, seats].mean(1) for seats in camps], 1) for x in play[1:])
    gained = rewards.max(1) > 0
    if gained.sum() >= LEAST_GAINS and not gained.all():
        losses = rewards[~gained].min(1).mean() - rewards[gained].min(1)  # beyond the usual costs
        if (losses > 0.5 * rewards[gained].max(1)).all():
            return True
    if len(returns) < LEAST_GAMES:
        return False
    # A win may pay 1 and a loss 0. Then the total varies far less than the camps' returns do.
    return bool(returns.sum(1).var() < 0.5 * returns.var(0).sum())


def _side_spaces(
    table: Table, turn: Turn, options: EnvOptions, seen: Ranges, state: gymnasium.Space[Any] | None
) -> Spaces:
    agent, encoding = table.agents[turn.seat], Encoding()
    space, example = table.env.observation_space(agent), turn.obs
    actions = table.env.action_space(agent)
    mask_source: MaskSource | None = None
    if options.action_masks and Actions(actions).factors and mask_of(turn) is not None:
        in_obs = isinstance(example, Mapping) and MASK in example
        mask_source = "observation" if in_obs else "info"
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
    ranges: dict[int, Ranges] = {}
    for seats in groups.values():
        ranges |= dict.fromkeys(seats, Ranges())

    def watch(turn: Turn) -> None:
        ranges[turn.seat].add_observation(spaces[turn.seat][0], turn.obs)

    play = _play_at_random(table, watch, only_while_zero_sum=like_agents)
    opposed = rules.self_play
    if opposed is None:
        opposed = _are_opposed(play, [*groups.values()], by_turns)
    if team is not None and like_agents and not opposed:
        return team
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
