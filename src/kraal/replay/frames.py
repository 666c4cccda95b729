"""Finding the stacks of frames in an observation, so that a replay can keep each frame once."""

from typing import NamedTuple

import numpy as np

from kraal.envs import STACKED_FRAMES, Part, Spaces

CHANNELS = (1, 3, 4)  # that one frame may have
MOST_FRAMES = 16


class Segment(NamedTuple):
    """A run of an observation's bytes: `depth` frames, oldest first. Most have a depth of 1."""

    start: int
    frame_bytes: int
    depth: int

    def frames(self, obs: np.ndarray) -> np.ndarray:  # [N, bytes] -> [N, depth, frame_bytes]
        stop = self.start + self.depth * self.frame_bytes
        return obs[:, self.start : stop].reshape(len(obs), self.depth, self.frame_bytes)

    def moves_on(self, obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:  # [N]
        """Say where `next_obs` is `obs`, less its oldest frame and with a new one."""
        return np.all(self.frames(obs)[:, 1:] == self.frames(next_obs)[:, :-1], axis=(1, 2))


def as_bytes(obs: np.ndarray) -> np.ndarray:  # [N, ...] -> [N, bytes]
    return np.ascontiguousarray(obs).reshape(len(obs), np.prod(obs.shape[1:])).view(np.uint8)


def _depths(spaces: Spaces, part: Part, changed: bool) -> list[int]:
    """Return the numbers of frames that a part may have. A still scene would fit any of them."""
    if spaces.atari or (part.kind == "picture" and not spaces.raw):
        return [STACKED_FRAMES]
    if part.kind != "frames" or not changed:
        return []
    depths = [part.shape[0] // each for each in CHANNELS if part.shape[0] % each == 0]
    return [depth for depth in depths if 1 < depth <= MOST_FRAMES]


def find_segments(spaces: Spaces, obs: np.ndarray, next_obs: np.ndarray) -> list[Segment]:
    """Divide an observation's bytes. These pairs, each [N, bytes], show which parts are stacks."""
    segments, start, covered = [], 0, 0
    for part in spaces.layout:
        depths = _depths(
            spaces, part, changed=bool((obs != next_obs)[:, start:][:, : part.nbytes].any())
        )
        stacks = (Segment(start, part.nbytes // depth, depth) for depth in depths)
        if stack := next((each for each in stacks if each.moves_on(obs, next_obs).all()), None):
            segments += [Segment(covered, start - covered, 1), stack]
            covered = start + part.nbytes
        start += part.stride
    segments.append(Segment(covered, obs.shape[1] - covered, 1))
    return [each for each in segments if each.frame_bytes]
