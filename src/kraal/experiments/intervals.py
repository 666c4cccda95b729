"""The interquartile mean of runs, and how far it can be trusted.

Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the Statistical Precipice".
"""

import numpy as np

CONFIDENCE, RESAMPLES = 0.95, 20_000
_MOST_NUMBERS = 1 << 20  # in memory at once


def interquartile_mean(scores: np.ndarray) -> np.ndarray:  # [..., runs] -> [...]
    """The mean without the lowest and the highest quarter, each rounded down to whole runs."""
    count = scores.shape[-1]
    return np.asarray(np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1))


def bootstrap_interval(
    scores: np.ndarray,  # [..., runs]
    resamples: int = RESAMPLES,
) -> np.ndarray:  # [2, ...], the low end and the high
    """The percentile interval of the interquartile mean. The same scores always give the same."""
    scores, random = np.sort(scores), np.random.default_rng(0)
    count, chunk = scores.shape[-1], max(1, _MOST_NUMBERS // max(1, scores.size))
    sizes = [min(chunk, resamples - done) for done in range(0, resamples, chunk)]
    means = [
        interquartile_mean(scores[..., random.integers(count, size=(n, count))]) for n in sizes
    ]
    tail = (1 - CONFIDENCE) / 2
    return np.quantile(np.concatenate(means, axis=-1), [tail, 1 - tail], axis=-1)
