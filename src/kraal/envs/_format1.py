"""Encoding 1: how run folders of format 1 read an environment. Their weights fit no other."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from kraal.envs._actions import Actions, action_scale
from kraal.envs._atari import FRAME_SKIP
from kraal.envs._base import EnvOptions
from kraal.envs._encoding import Encoding
from kraal.envs._kinds import WantedKinds
from kraal.envs._nests import leaves, name_of
from kraal.envs._spaces import Kind

MAX_COMBINATIONS = 4096


class Format1Actions(Actions):
    """A factored action is one index into all combinations, and whole numbers are cut off."""

    def __init__(self, space: Space[object]) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            raise ValueError(f"its actions, {space}, need encoding 2")
        super().__init__(space)
        self._combined = bool(self.choices)
        if self._combined:
            self.choices, self.size = (), math.prod(self.factors)
            if self.size > MAX_COMBINATIONS:
                raise ValueError(
                    f"its actions, {space}, make {self.size} combinations, and encoding 1 "
                    f"takes {MAX_COMBINATIONS}. Use encoding 2"
                )

    def _bounds(self, box: spaces.Box) -> np.ndarray:
        return np.array([box.low.ravel(), box.high.ravel()], np.float64)

    def _scale(self) -> tuple[np.ndarray, np.ndarray]:
        return action_scale(tuple(self.low), tuple(self.high))

    def _is_rounded(self, box: spaces.Box) -> bool:
        return False

    def decode(self, actions: np.ndarray) -> list[object]:
        if self._combined:
            actions = np.stack(np.unravel_index(actions, self.factors), axis=1)
        return super().decode(actions)


class Format1Encoding(Encoding):
    obeys_masks = False
    precision = "floored"
    serves_after_lost_life = False

    def actions(self, space: Space[object]) -> Actions:
        return Format1Actions(space)

    def kinds(self, space: Space[object], example: object, wanted: WantedKinds) -> dict[str, Kind]:
        """Bytes in 2 or 3 dimensions are a picture, and anything else is one flat vector."""
        if not wanted:
            is_bytes = isinstance(space, spaces.Box) and space.dtype == np.uint8
            kind: Kind = "picture" if is_bytes and len(space.shape or ()) in (2, 3) else "vector"
            wanted = {name_of(path): kind for path, _ in leaves(space)}
        return super().kinds(space, example, wanted)

    def atari_game(self, game: Mapping[str, Any], options: EnvOptions) -> Mapping[str, Any]:
        """The id's frame skip is ignored, and a game's opening frames count towards its limit."""
        game = {**game, "frameskip": 1}
        if options.max_episode_steps:
            frames = options.max_episode_steps * (options.frame_skip or FRAME_SKIP)
            game = {**game, "max_num_frames_per_episode": frames}
        return game
