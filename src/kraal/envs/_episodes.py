"""The actions of unfinished episodes, from which a deterministic run restores its environments.

An episode may never end. So an actor's state leaves out the actions that its previous state had,
and the learner puts the two together.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

CONTINUED = "continued"  # for each copy, whether its episode is that of the previous state
EARLIER = "earlier_actions"  # for each copy, the arrays that come before its "actions"


def pieces_of(state: Mapping[str, Any], index: int) -> list[np.ndarray]:
    """Return all actions of one copy's episode, as arrays that follow one another."""
    earlier = state[EARLIER][index] if EARLIER in state else []
    return [*earlier, state["actions"][index]]


def join_states(previous: Any, state: Any) -> Any:
    """Return an actor's `state` whole, given its whole `previous` one. Neither is changed.

    The states of its environments may lie anywhere in its dicts, lists and tuples.
    """
    if isinstance(state, dict) and isinstance(previous, dict):
        if CONTINUED not in state or "seeds" not in state:
            return {key: join_states(previous.get(key), value) for key, value in state.items()}
        whole = {key: value for key, value in state.items() if key != CONTINUED}
        whole[EARLIER] = [
            _merged(pieces_of(previous, index)) if continued else []
            for index, continued in enumerate(state[CONTINUED])
        ]
        return whole
    same_form = type(state) in (list, tuple) and isinstance(previous, list | tuple)
    if same_form and len(state) == len(previous):
        return type(state)(map(join_states, previous, state))
    return state


def _merged(pieces: list[np.ndarray]) -> list[np.ndarray]:
    """Keep each piece over twice as long as the next, so that they are few and seldom copied."""
    pieces = [piece for piece in pieces if len(piece)]
    while len(pieces) > 1 and len(pieces[-2]) <= 2 * len(pieces[-1]):
        pieces[-2:] = [np.concatenate(pieces[-2:])]
    return pieces
