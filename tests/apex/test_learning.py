"""Seeded training on tasks that a wrong algorithm fails."""

import numpy as np
import pytest

from kraal.envs.pathfinding import HeuristicPolicy, Instance, random_instance, score
from kraal.pathfinding.curriculum import Level
from tests.apex.support import PUBLISHED, QUICK, WORTH, System, first_values, values_by_distance


@pytest.mark.slow
def test_one_agent_reaches_its_goal_on_unseen_maps():
    system = System(**QUICK | PUBLISHED, density=0.2, max_episode_steps=32)
    policy = system.train([Level(1, 8)], updates=120)
    rng = np.random.default_rng(1234)
    maps = [random_instance(rng, 8, 8, 1, 0.2) for _ in range(100)]
    assert score(policy, maps, max_steps=32).success_rate >= 0.9


@pytest.mark.slow
def test_values_are_the_discounted_rewards_to_come():
    """On maps this small the goal is always in view, so the distance is known."""
    steady = {"optimizer": "adam", "epsilon": 0.2, "target_update_interval": 20, "hidden_size": 16}
    system = System(**QUICK | PUBLISHED | steady, max_episode_steps=8)
    rng = np.random.default_rng(0)
    maps = [random_instance(rng, 2, 3, 1, 0) for _ in range(100)]
    system.worker.draw_instance = lambda level: maps[rng.integers(len(maps))]
    policy = system.train([Level(1, 3)], updates=400, updates_per_rollout=40)
    assert values_by_distance(policy, maps) == pytest.approx(WORTH, abs=0.1)


def corridor(rng):
    """Two agents must pass each other, and there is one bay. Either may be agent 0."""
    walls = np.ones((3, 7), bool)
    walls[1] = walls[rng.choice([0, 2]), rng.integers(2, 5)] = False
    ends = rng.permutation([(1, 0), (1, 6)])
    return Instance(walls, ends, ends[::-1])


def success_in_corridors(seed, **changes):
    """Episodes are long and mostly random, since with less exploration some runs miss the bay."""
    exploring = {"max_episode_steps": 48, "epsilon": 0.8, "epsilon_spread": 0.5}
    system = System(**QUICK | exploring | changes, seed=seed)
    rng = np.random.default_rng(seed)
    system.worker.draw_instance = lambda level: corridor(rng)
    policy = system.train([Level(2, 7)], updates=200, updates_per_rollout=2)
    cases = [corridor(rng) for _ in range(100)]
    assert score(HeuristicPolicy(), cases, max_steps=32).success_rate == 0
    return score(policy, cases, max_steps=32).success_rate


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_two_agents_learn_to_pass_in_a_corridor(seed):
    assert success_in_corridors(seed) >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [{"gamma": 0}, {"target_update_interval": 10**6}],
    ids=["no bootstrapping", "a target that never moves"],
)
def test_they_do_not_with_a_wrong_target(fault):
    assert success_in_corridors(1, **fault) < 0.95


@pytest.mark.slow
def test_a_time_out_is_not_an_end():
    """Neither agent can ever pass, so each loses a step for ever: -0.1 / (1 - 0.8)."""
    alone = {"reward_share": 0, "n_step": 1, "optimizer": "adam"}
    system = System(**QUICK | alone, max_episode_steps=3, gamma=0.8, epsilon=0.3)
    stuck = Instance(np.zeros((1, 2)), [(0, 0), (0, 1)], [(0, 1), (0, 0)])
    system.worker.draw_instance = lambda level: stuck
    policy = system.train([Level(2, 2)], updates=120, updates_per_rollout=20)
    assert first_values(policy, [stuck]) == pytest.approx(-0.5, abs=0.08)  # -0.2 if it were an end
