"""Players that see a game as the environment shows it: a policy, a function, or chance."""

from collections.abc import Callable, Hashable
from typing import Protocol

import numpy as np

from kraal._names import label
from kraal.envs import EnvOutputError
from kraal.envs._actions import Actions
from kraal.envs._tables import Table, Turn, mask_of
from kraal.errors import RunError
from kraal.policies.functions import call_with_what_it_takes

RANDOM = "random"


class Player(Protocol):
    def act(self, table: Table, turn: Turn, rng: np.random.Generator) -> object:
        """Return the environment's own action."""

    def reset(self, table: Table) -> None:
        """Forget the game at this table."""


class _Chooser:
    """Draws among the allowed actions, or asks a function."""

    def __init__(self, function: Callable[..., object] | None) -> None:
        self._function = function
        self._actions: dict[int, Actions] = {}  # by seat
        self._call = None if function is None else call_with_what_it_takes(function)

    def act(self, table: Table, turn: Turn, rng: np.random.Generator) -> object:
        agent = table.agents[turn.seat]
        if turn.seat not in self._actions:
            self._actions[turn.seat] = Actions(table.env.action_space(agent))
        actions = self._actions[turn.seat]
        if self._call is None:
            return actions.random(mask_of(turn), rng)
        action = self._call(turn.obs, turn.info, agent=agent, env=table.env)
        try:
            return actions.decode(actions.encode(action, mask_of(turn), clip=True)[None])[0]
        except EnvOutputError as error:
            raise RunError(f"{label(self._function)} gave {agent} {error}.") from None

    def reset(self, table: Table) -> None:
        """It has no memory that Kraal knows of."""


class _Trained(Protocol):
    samples: bool

    def for_agent(self, agent: Hashable) -> "_Trained": ...

    def act(self, *args: object, **kwargs: object) -> object: ...

    def reset(self, which: list[Hashable]) -> None: ...


class _PolicyPlayer:
    def __init__(self, policy: _Trained, sample: bool) -> None:
        self._policy, self._sample = policy, sample and policy.samples

    def act(self, table: Table, turn: Turn, rng: np.random.Generator) -> object:
        agent = table.agents[turn.seat]
        try:
            return self._policy.for_agent(agent).act(
                turn.obs,
                turn.info,
                turn.reward,
                agent=(id(table), turn.seat),
                rng=rng if self._sample else None,
            )
        except ValueError as error:
            raise RunError(f"A policy cannot play as {agent}. {error}") from error

    def reset(self, table: Table) -> None:
        self._policy.reset([(id(table), seat) for seat in range(len(table.agents))])


def player_for(given: object, sample: bool) -> Player:
    """Take "random", a function or a `Policy`, which draws its actions if `sample`."""
    if hasattr(given, "for_agent"):
        return _PolicyPlayer(given, sample)  # type: ignore[arg-type]
    return _Chooser(given if callable(given) else None)
