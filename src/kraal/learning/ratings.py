"""Who won a game, and how strong that shows a player to be."""

import math
from collections.abc import Collection, Sequence

import numpy as np

ELO_SCALE = 400 / math.log(10)  # a lead of 400 points stands for odds of 10 to 1
Z_95 = 1.96


def margin(
    returns: Sequence[float], own: Collection[int], camps: Sequence[Collection[int]]
) -> float:
    """Return by how much the seats `own` beat the best other camp: above 0 for a win."""

    def mean(seats: Collection[int]) -> float:
        return sum(returns[seat] for seat in seats) / len(seats)

    return mean(own) - max((mean(camp) for camp in camps if camp != own), default=0.0)


def elo_rating(
    opponents: np.ndarray,  # [N] the rating of each game's opponent
    scores: np.ndarray,  # [N] 1 for a win, 0.5 for a draw and 0 for a loss
) -> float:
    """Return the likeliest rating. One more game, drawn, keeps that of a clean sweep finite."""
    opponents, total = np.append(opponents, opponents.mean()), scores.sum() + 0.5
    low, high = opponents.min() - 4000.0, opponents.max() + 4000.0
    for _ in range(30):
        middle = (low + high) / 2
        expected = (0.5 + 0.5 * np.tanh((middle - opponents) / (2 * ELO_SCALE))).sum()
        low, high = (middle, high) if expected < total else (low, middle)
    return float(low + high) / 2


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Return the 95% interval of a share of this many games (Wilson 1927)."""
    weight = Z_95**2 / count
    reach = math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = ((share + weight / 2 + sign * reach) / (1 + weight) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)
