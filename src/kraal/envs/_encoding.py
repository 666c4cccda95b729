"""The choices that fix how an environment looks to a network. A run keeps those it began with."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from kraal.envs._actions import Actions
from kraal.envs._base import EnvOptions
from kraal.envs._kinds import WantedKinds, choose_kinds, usual_kinds
from kraal.envs._spaces import Kind, Precision


class Encoding:
    """The encoding of every new run."""

    obeys_masks = True
    precision: Precision | None = None  # None: it is fitted to the first observations
    serves_after_lost_life = True  # in an Atari game that waits for FIRE

    def actions(self, space: Space[object]) -> Actions:
        return Actions(space)

    def kinds(self, space: Space[object], example: object, wanted: WantedKinds) -> dict[str, Kind]:
        """Return the kind of each part of an observation, of which `example` is the first."""
        return choose_kinds(space, usual_kinds(space, example), wanted)

    def atari_game(self, game: Mapping[str, Any], options: EnvOptions) -> Mapping[str, Any]:
        """Return the keywords with which to play, given those of the game's id."""
        return game
