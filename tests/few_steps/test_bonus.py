"""The exploration bonus."""

from functools import partial

import numpy as np
import pytest

from kraal.learning import novelty
from kraal.learning.novelty import Novelty
from tests.few_steps.tasks import Corridor


def test_a_place_is_new_once_in_each_episode_however_the_steps_are_divided(monkeypatch):
    monkeypatch.setattr(novelty, "CHUNK_STEPS", 2)
    places = np.eye(4)[[0, 1, 2, 1, 0, 3, 0, 1, 0, 2]][:, None]
    dones = (np.arange(9) == 5)[:, None]
    bonus, active = Novelty(4, seed=0), np.ones((9, 1), bool)
    for _ in range(300):  # until the statistics have settled
        bonus(places, dones, active, source=1)
    first, second = (
        bonus(places[:4], dones[:3], active[:3]),
        bonus(places[3:], dones[3:], active[3:]),
    )
    assert (first[:, 0] > 0).tolist() == [True, True, False]
    assert np.sign(second[:, 0]).tolist() == [-1, 1, 0, 1, -1, 1]


@pytest.mark.parametrize("recipe", ["ppo", pytest.param("impala", marks=pytest.mark.slow)])
def test_it_leads_to_a_reward_that_chance_would_not(train, recipe):
    """Random play gets there once in 50,000 episodes, and the run has 500."""
    result = train(
        recipe, partial(Corridor, 12), total_steps=12_000, exploration_bonus=True, target_reward=0.7
    )
    assert 0.7 <= result.score <= 1  # the environment's own
    assert result.metrics[-1]["exploration_bonus"] > 0
