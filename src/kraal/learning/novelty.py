"""A reward for new observations, which trains no network.

It is an observation's distance from the nearest earlier one of its episode, over the square root
of how often the run has seen its like. The first term explores mazes that change with each
episode, and the second one that stays the same (Henaff et al. 2023, arXiv:2306.03236). Both are
measured on a fixed random projection.
"""

import numpy as np

from kraal._types import StateDict
from kraal.learning.moments import Moments, add_batch

FEATURES, HASH_BITS = 32, 16
REMEMBERED_STEPS = 256  # of each episode
CHUNK_STEPS, CHUNK_ROWS = 64, 64  # compared at once
CLIP, MEAN_DECAY = 5.0, 0.95


def nearest_earlier(
    later: np.ndarray,  # [T, B, F] what followed each step
    seen: np.ndarray,  # [K + T, B, F] K observations from before, and then those of the steps
    episodes: np.ndarray,  # [K + T, B] a number for the episode of each
) -> np.ndarray:  # [T, B]
    """Return each one's distance from the nearest that its episode had shown by then."""
    steps, before = len(later), len(seen) - len(later)
    products = later.transpose(1, 0, 2) @ seen.transpose(1, 2, 0)  # [B, T, K + T]
    squares = np.vecdot(seen, seen).T[:, None] - 2 * products
    in_time = np.arange(len(seen)) <= before + np.arange(steps)[:, None]
    same_episode = episodes.T[:, None] == episodes.T[:, before:, None]
    least = np.where(in_time & same_episode, squares, np.inf).min(axis=2).T
    return np.sqrt(np.maximum(least + np.vecdot(later, later), 0))


class Novelty:
    """Call it with each unroll. It returns rewards whose running mean is 0.

    A bonus that was always positive would pay for putting off the end of an episode.
    """

    def __init__(self, size: int, seed: int) -> None:
        rng = np.random.default_rng([seed, size])
        self._projection = rng.standard_normal((size, FEATURES), np.float32) / size**0.5
        self._planes = rng.standard_normal((FEATURES, HASH_BITS), np.float32) / FEATURES**0.5
        self._offsets = 0.5 * rng.standard_normal(HASH_BITS, np.float32)
        self._moments = Moments(np.zeros(size), np.ones(size), 0)
        self._counts = np.zeros(2**HASH_BITS, np.int64)
        self._mean = 0.0
        # By source: features [K, B, F], and which of them are from the episodes under way.
        self._episodes: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def __call__(
        self,
        obs: np.ndarray,  # [T + 1, B, size]
        dones: np.ndarray,  # [T, B]
        active: np.ndarray,  # [T, B]
        source: int = 0,  # a source's calls continue one another
    ) -> np.ndarray:  # [T, B]
        counted = active & ~dones  # what follows the others is from another episode
        if not counted.any():
            return np.zeros(dones.shape, np.float32)
        features = self._features(obs, obs[:-1][active])
        novelty = np.concatenate(
            [
                self._distances(features[t : t + CHUNK_STEPS + 1], ~counted[t:], str(source))
                for t in range(0, len(dones), CHUNK_STEPS)
            ]
        )
        bits = features[1:][counted] @ self._planes > self._offsets
        cells = bits @ (1 << np.arange(HASH_BITS))
        np.add.at(self._counts, cells, 1)
        novelty[counted] /= np.sqrt(self._counts[cells])
        mean = float(novelty[counted].mean())
        self._mean = MEAN_DECAY * (self._mean or mean) + (1 - MEAN_DECAY) * mean
        centred = np.minimum((novelty - mean) / (self._mean or 1), CLIP)
        return np.where(counted, centred, 0).astype(np.float32)

    def _features(self, obs: np.ndarray, new: np.ndarray) -> np.ndarray:
        mean, variance, _ = self._moments = add_batch(self._moments, new)
        # The floor keeps the rounding errors of a value that never changes from counting.
        scale = (variance + (1e-6 * mean) ** 2 + 1e-30) ** -0.5
        return ((obs - mean) * scale).clip(-CLIP, CLIP).astype(np.float32) @ self._projection

    def _distances(self, features: np.ndarray, ends: np.ndarray, source: str) -> np.ndarray:
        steps, rows = len(features) - 1, features.shape[1]
        earlier, current = self._episodes.get(source, (features[:0], np.zeros((0, rows), bool)))
        ended = np.concatenate([np.zeros((1, rows), int), ends[:steps].cumsum(axis=0)])
        seen = np.concatenate([earlier, features[:-1]])
        episodes = np.concatenate([np.where(current, 0, -1), ended[:-1]])
        kept = slice(-REMEMBERED_STEPS, None)
        self._episodes[source] = seen[kept], episodes[kept] == ended[-1]
        chunks = [slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS)]
        found = [nearest_earlier(features[1:, c], seen[:, c], episodes[:, c]) for c in chunks]
        return np.concatenate(found, axis=1)

    def get_state(self) -> StateDict:
        return {
            "moments": list(self._moments),
            "counts": self._counts.copy(),
            "mean": self._mean,
            "episodes": dict(self._episodes),
        }

    def set_state(self, state: StateDict, episodes_go_on: bool) -> None:
        self._moments, self._counts = Moments(*state["moments"]), state["counts"].copy()
        self._mean = state["mean"]
        self._episodes = dict(state["episodes"]) if episodes_go_on else {}
