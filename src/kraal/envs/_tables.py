"""One copy of a PettingZoo environment, of either interface, as seats that are asked to move."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium

from kraal.capture import layers
from kraal.envs._adapters import (
    Info,
    PettingZooAdapter,
    as_flag,
    as_reward,
    ask_for_masks,
    require_possible_agents,
)
from kraal.envs._base import EnvOptions, EnvOutputError
from kraal.envs._gymnasium import MASK

STATE, OWN = "global_state", "observation"  # keys of an observation that has the state beside it


class Turn(NamedTuple):
    """What one agent sees. Unless its game is `over`, it must move."""

    seat: int
    obs: Any  # None where it has terminated
    info: Info
    reward: float  # all that it has been paid since its last move
    terminated: bool
    truncated: bool

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated


def mask_of(turn: Turn) -> object:
    """Return its action mask, wherever the environment gives one, or None."""
    if isinstance(turn.obs, Mapping) and MASK in turn.obs:
        return turn.obs[MASK]
    return turn.info.get(MASK)


class Table:
    """`reset`, and then `step` with an action for each seat that must move, until it has `ended`.

    Attributes:
        agents: The agent in each seat.
        returns: Each seat's rewards in this game.
    """

    def __init__(self, env: Any, options: EnvOptions) -> None:
        self.env, self.agents = env, require_possible_agents(env)
        if options.frame_skip or options.life_loss_ends:
            raise ValueError("frame_skip and life_loss_ends serve one agent. Leave them out")
        self.ended, self.steps, self.returns = True, 0, [0.0] * len(self.agents)
        self._has_masks = any(hasattr(layer, "action_masks") for layer in layers(env))

    def reset(self, seed: int) -> list[Turn]:
        raise NotImplementedError

    def step(self, actions: Mapping[int, object]) -> list[Turn]:
        raise NotImplementedError

    def _with_mask(self, seat: int, info: Info | None) -> Info:
        """Put a mask from `action_masks()` where others are."""
        if not self._has_masks or (masks := ask_for_masks(self.env)) is None:
            return info or {}
        by_agent = isinstance(masks, Mapping) and not masks.keys().isdisjoint(self.agents)
        return {MASK: masks.get(self.agents[seat]) if by_agent else masks, **(info or {})}


class ParallelTable(Table):
    def __init__(self, env: Any, options: EnvOptions) -> None:
        super().__init__(env, options)
        self._team = PettingZooAdapter(env, options)

    def reset(self, seed: int) -> list[Turn]:
        self.ended, self.steps, self.returns = False, 0, [0.0] * len(self.agents)
        return self._joining(self._team.reset(seed))

    def _joining(self, starts: Any) -> list[Turn]:
        return [
            Turn(s, obs, self._with_mask(s, info), 0.0, False, False) for s, obs, info in starts
        ]

    def step(self, actions: Mapping[int, object]) -> list[Turn]:
        turns = []
        outcomes = self._team.step([actions.get(seat) for seat in range(len(self.agents))])
        for seat, obs, info, reward, terminated, truncated, over in outcomes:
            info = info if over else self._with_mask(seat, info)
            turns.append(Turn(seat, obs, info, reward, terminated, truncated and not terminated))
            self.returns[seat] += reward
        for seat, reward in self._team.paid_to_idle.items():
            self.returns[seat] += reward
        self.ended, self.steps = self._team.ended, self.steps + 1
        return turns if self.ended else turns + self._joining(self._team.restart())


class AecTable(Table):
    """Agents that take turns. A step is one agent's move.

    Rewards are added up here, from `env.rewards` after each move. The sums of `env.last()` are
    often wrong: many environments never clear them, and Shimmy pays a game's last reward twice.
    """

    def __init__(self, env: Any, options: EnvOptions) -> None:
        super().__init__(env, options)
        self._limit = options.max_episode_steps
        self._seats = {agent: seat for seat, agent in enumerate(self.agents)}
        self._owed = [0.0] * len(self.agents)
        self._waiting: set[Hashable] = set()  # those that have moved, and are not yet out
        shimmy = (each for each in layers(env) if type(each).__name__.startswith("OpenSpielCompat"))
        self._open_spiel = next(shimmy, None)

    def reset(self, seed: int) -> list[Turn]:
        self.env.reset(seed=seed)
        self.ended, self.steps, self._waiting = False, 0, set()
        self.returns, self._owed = [0.0] * len(self.agents), [0.0] * len(self.agents)
        turns = self._next_turns()
        if self.ended:
            raise EnvOutputError("no agent that can move after reset()")
        return turns

    def step(self, actions: Mapping[int, object]) -> list[Turn]:
        [(seat, action)] = actions.items()
        self._owed[seat], self.steps = 0.0, self.steps + 1
        self._waiting.add(self.agents[seat])
        if self._open_spiel is not None:
            # Shimmy counts deals against a limit that is for moves, and so cuts card games short.
            self._open_spiel.game_length = -(10**9)
        self.env.step(action)
        for paid, reward in self._rewards().items():
            self.returns[paid] += reward
            self._owed[paid] += reward
        return self._next_turns()

    def _rewards(self) -> dict[int, float]:
        if self._open_spiel is not None:  # it repeats rewards between simultaneous moves
            totals = enumerate(self._open_spiel.game_state.returns())
            return {seat: total - self.returns[seat] for seat, total in totals}
        rewards = self.env.rewards.items()
        return {self._seat(agent): as_reward(reward) for agent, reward in rewards}

    def _seat(self, agent: Hashable) -> int:
        if agent not in self._seats:
            raise EnvOutputError(f"the agent {agent!r}, which is not in possible_agents")
        return self._seats[agent]

    def _next_turns(self) -> list[Turn]:
        env, late, turns = self.env, self.steps == self._limit, []
        while True:
            present, terminations, truncations = env.agents, env.terminations, env.truncations
            out = {
                a for a in present if as_flag(terminations.get(a)) or as_flag(truncations.get(a))
            }
            self.ended = late or len(out) == len(present)
            for agent in sorted(self._waiting, key=self._seat):
                if self.ended or agent in out or agent not in present:
                    cut = agent in present or as_flag(truncations.get(agent))
                    terminated = as_flag(terminations.get(agent)) or not cut
                    turns.append(self._turn(agent, terminated, truncated=not terminated))
                    self._waiting.remove(agent)
            if self.ended:
                return turns
            if (agent := env.agent_selection) not in out:
                return [*turns, self._turn(agent, terminated=False, truncated=False)]
            env.step(None)
            if agent in env.agents:
                raise EnvOutputError(
                    f"{agent} as the next to move, though its game is over. At the start of "
                    "step(), have such an agent return self._was_dead_step(action)"
                )

    def _turn(self, agent: Hashable, terminated: bool, truncated: bool) -> Turn:
        seat, info = self._seat(agent), self.env.infos.get(agent) or {}
        obs = None if terminated else self.env.observe(agent)
        info = info if terminated or truncated else self._with_mask(seat, info)
        return Turn(seat, obs, info, self._owed[seat], terminated, truncated)


def table_for(env: Any, options: EnvOptions) -> Table:
    return AecTable(env, options) if hasattr(env, "agent_iter") else ParallelTable(env, options)


def state_space(table: Table) -> gymnasium.Space[Any]:
    """Return the space of `state()`, for a table that has been reset, or raise ValueError."""
    try:
        state = table.env.state()
    except (AttributeError, NotImplementedError) as error:
        raise ValueError("critic_state needs its state(), and it has none. Add one") from error
    with suppress(AttributeError):
        if isinstance(space := table.env.state_space, gymnasium.Space):
            return space
    return gymnasium.spaces.Box(-float("inf"), float("inf"), getattr(state, "shape", (len(state),)))
