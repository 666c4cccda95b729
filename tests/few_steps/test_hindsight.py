"""Hindsight replay: the transitions that it makes, and tasks that need it."""

from functools import partial

import gymnasium
import numpy as np
import pytest

import kraal
from kraal.envs import _goals
from kraal.recipes.dqn.actor import Actor, Explorer
from kraal.replay.hindsight import Hindsight
from kraal.replay.steps import StepReplay
from tests.few_steps.tasks import FlipBits, Lock, Reach


class Costly(gymnasium.Wrapper):
    """Action 0 costs 5 more, which `compute_reward` knows nothing of."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, reward - 5 * (action == 0), *rest


def wrapped():
    env = gymnasium.wrappers.TransformReward(FlipBits(5), lambda reward: 3 * reward)
    space = gymnasium.spaces.Dict(
        dict.fromkeys(env.observation_space, gymnasium.spaces.Box(0, 7, (5,)))
    )
    env = gymnasium.wrappers.TransformObservation(
        env, lambda obs: {k: 7.0 * v for k, v in obs.items()}, space
    )
    return Costly(env)


@pytest.mark.parametrize("longest", [500, 2])
def test_other_goals_are_reached_later_in_the_episode_and_rewarded_under_wrappers(
    longest, monkeypatch
):
    monkeypatch.setattr(_goals, "LONGEST_PIECE", longest)
    config = {"env_name": "own", "env_source": wrapped, "env_num": 3, "her": True, "encoder": None}
    config |= {"sample_batch_steps": 3, "eps_greedy": 1, "actor_num": 2}
    actors = [Actor(config | {"actor_index": index, "actor_seed": index}) for index in (0, 1)]
    spaces = actors[0].envs.spaces
    replay = StepReplay(1000, spaces)
    hindsight = Hindsight(replay, spaces)
    for index in (0, 1, 1, 0, 0, 1, 0):
        unroll, relabelled = actors[index].play_for_replay(Explorer(spaces, None, 1), 3)
        hindsight.add(replay.add(unroll, index), relabelled, index)

    ids = np.arange(len(hindsight.rows))
    found, rows = hindsight.transitions(ids, 0.9), hindsight.rows.take(ids)
    reached = (found.next_obs[:, :5] == found.next_obs[:, 5:]).all(axis=1)
    assert len(ids) > 200
    assert 0.2 < reached.mean() < 0.9
    np.testing.assert_equal(found.obs[:, 5:], found.next_obs[:, 5:])
    np.testing.assert_equal(found.rewards, -3.0 * ~reached - 5 * (found.actions == 0))
    np.testing.assert_equal(found.terminated, reached)
    np.testing.assert_allclose(found.discounts, 0.9 * ~reached)
    for step, goal in zip(rows["steps"], rows["goals"], strict=True):
        while goal > step:
            goal = replay.rows.column("previous", goal)
        assert goal == step


def successes(result):
    return kraal.evaluate(result, episodes=30).info["is_success"]


def test_dqn_flips_bits_that_it_would_never_match_by_chance(train, capsys):
    result = train(
        "dqn",
        partial(FlipBits, 9),
        total_steps=1500,
        updates_per_step=0.25,
        hidden_size=64,
        train_batch_size=128,
    )
    assert "hindsight replay is on" in capsys.readouterr().out
    assert successes(result) > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("her", "least", "most"), [(True, 0.6, 1), (False, 0, 0.2)])
def test_sac_reaches_goals_only_with_hindsight(train, her, least, most):
    settings = {"total_steps": 2500, "train_batch_size": 128, "hidden_size": 64, "tau": 0.05}
    assert (
        least <= successes(train("sac", Reach, her=her, updates_per_step=0.5, **settings)) <= most
    )


class OneGoal(Reach):
    def reset(self, *, seed=None, options=None):
        obs, info = super().reset(seed=seed)
        self.goal = np.full(4, 0.5, np.float32)
        return obs | {"desired_goal": self.goal}, info


def test_other_goals_are_told_apart_though_the_real_one_never_varies(train):
    policy = train("sac", OneGoal, total_steps=200, learning_starts=199).policy
    place = np.zeros(4, np.float32)
    near, far = ({"achieved_goal": place, "desired_goal": place - gap} for gap in (0.2, 0.9))
    assert not np.allclose(policy.act(near), policy.act(far))


def test_it_is_refused_where_there_are_no_goals(train):
    with pytest.raises(kraal.SettingsError, match=r"her = True: .*compute_reward"):
        train("dqn", Lock, her=True)
