import numpy as np
import pytest
from gymnasium import spaces

from kraal.envs import EnvOptions, EnvOutputError, describe, make_envs
from kraal.envs._actions import Actions
from kraal.envs._format1 import Format1Actions
from kraal.envs._observations import Observations

ZEROS = np.zeros(2, int)


def test_lives_frame_skip_and_clipping():
    options = EnvOptions("tests.probes:Lives", frame_skip=4, life_loss_ends=True, clip_rewards=True)
    envs = make_envs(options, 2, seed=0)
    seen = [(envs.step(ZEROS), envs.obs[0, 0]) for _ in range(10)]
    assert [t for _, t in seen] == [4, 6, 10, 12, 16, 18, 22, 24, 28, 0]
    assert [step.dones[0] for step, _ in seen] == [False, True] * 5
    assert {step.rewards[0] for step, _ in seen} == {1}
    games = envs.scores.take()
    assert (games["episode_rewards"], games["episode_steps"]) == ([90, 90], [10, 10])


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1"])
def test_a_replay_restores_an_episode_under_way(name):
    def play(envs, steps):
        rng = np.random.default_rng(0)
        for _ in range(steps):
            envs.step(
                rng.normal(size=(2, 1)) if envs.spaces.continuous else rng.integers(2, size=2)
            )
        return envs.obs.copy(), envs.scores.take(), envs.scores.rewards

    first, second = (make_envs(EnvOptions(name), 2, seed, restorable=True) for seed in (0, 1))
    play(first, 33)
    assert second.set_state(first.get_state())
    np.testing.assert_equal(play(second, 40), play(first, 40))


def test_an_environment_that_ignores_its_seed_starts_afresh():
    envs = make_envs(EnvOptions("tests.probes:Unseeded"), 2, seed=0, restorable=True)
    envs.step(ZEROS)
    assert not envs.set_state(envs.get_state())
    assert envs.scores.steps.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("fault", "words"), [("NanObs", "NaN"), ("NanReward", "reward nan"), ("WrongShape", r"\(3,\)")]
)
def test_bad_output_is_named_with_its_step(fault, words):
    envs = make_envs(EnvOptions(f"tests.probes:{fault}"), 2, seed=0)
    envs.step(ZEROS), envs.step(ZEROS)
    with pytest.raises(EnvOutputError, match=f"copy 0, at its step 3 .*{words}"):
        envs.step(ZEROS)


def test_spaces_of_every_kind_become_arrays():
    assert describe(EnvOptions("FrozenLake-v1")).obs_shape == (16,)
    assert describe(EnvOptions("tests.probes:Picture")).obs_shape == (12, 30, 42)
    mixed = spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 9, (2,)))
    rows = Observations(mixed, {"a": "vector", "b": "vector"}, 1, max_side=42)
    rows.write(0, {"a": 1, "b": [4, 5]}, first=True)
    assert rows.obs.tolist() == [[0, 1, 0, 4, 5]]
    pairs = Format1Actions(spaces.MultiDiscrete([2, 3], start=[0, 10])).decode(np.arange(6))
    assert {tuple(pair) for pair in pairs} == {(a, b) for a in (0, 1) for b in (10, 11, 12)}


def test_continuous_actions_follow_each_dimensions_bounds():
    box = spaces.Box(np.float32([0, -8, -np.inf]), np.float32([1, 2, np.inf]))
    scaled = Actions(box).decode(np.array([[-1, 0, 7], [3, 1, -7]]))
    np.testing.assert_array_equal(scaled, [[0, -3, 7], [1, 2, -7]])
