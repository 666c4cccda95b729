"""What an environment gives is used, or refused with a remedy."""

from dataclasses import replace
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Text
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from kraal.envs import EnvOptions, EnvOutputError, describe, make_envs
from kraal.envs._episodes import join_states
from kraal.envs._observations import Observations
from kraal.envs._trial import try_out
from tests.inputs.envs import Batched, Cue, Scripted, Shifts, options


def play(chosen, steps=8, count=1):
    envs = make_envs(chosen, count, seed=0)
    for _ in range(steps):
        envs.step(np.zeros(len(envs.obs), envs.spaces.action_type))
    return envs


class LateMethod(Scripted):
    def action_masks(self):
        return [1, 0] if self.steps == 3 else None


@pytest.mark.parametrize("env", [partial(Scripted, 3, info={"action_mask": [1, 0]}), LateMethod])
def test_a_late_mask_stops_at_its_step(env):
    with pytest.raises(EnvOutputError, match=r"step 3 .* mask at reset"):
        play(options(env))
    play(options(env, action_masks=False))
    stored = replace(describe(options(env)), lenient=True)
    play(options(env, known_spaces=stored))


def test_a_mask_from_the_first_step_on_is_obeyed():
    assert describe(options(partial(Scripted, 1, info={"action_mask": [1, 0]}))).masked


class Missions(Scripted):
    observation_space = Dict(place=Box(0, 9, (1,)), mission=Text(9))

    def reset(self, *, seed=None, options=None):
        place, info = super().reset(seed=seed)
        return {"place": place, "mission": "red"}, info

    def step(self, action):
        place, *rest = super().step(action)
        return {"place": place, "mission": "blue" if self.steps == self.at else "red"}, *rest


def test_text_that_changes_is_refused_until_it_is_left_out_by_name():
    play(options(Missions))
    with pytest.raises(EnvOutputError, match=r'obs_kind=\{"mission": "ignore"\}'):
        play(options(partial(Missions, 2)))
    play(options(partial(Missions, 2), obs_kind={"mission": "ignore"}))


@pytest.mark.parametrize(
    "given",
    [
        {"repeat_action_probabilty": 0.0},
        {"repeat_action_probability": 25},
        {"sound_obs": True},
        {"obs_type": "rgb"},
        {"frameskip": 0},
        {"frameskip": 1},
    ],
)
def test_an_atari_argument_that_would_not_hold_is_refused(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        describe(EnvOptions("ALE/Pong-v5", env_kwargs=given))


def test_atari_takes_a_time_limit_as_gymnasium_does():
    envs = play(EnvOptions("ALE/Pong-v5", env_kwargs={"max_episode_steps": 3}), steps=3)
    assert envs.scores.take()["episode_steps"] == [3]


def test_an_undeclared_autoreset_is_recognised_or_refused():
    assert play(options(partial(Batched, True))).scores.take()["episode_rewards"] == [103] * 4
    for env in (
        partial(Batched, False),
        partial(Batched, True, {"autoreset_mode": AutoresetMode.NEXT_STEP}),
    ):
        with pytest.raises(EnvOutputError, match="autoreset_mode"):
            play(options(env))


@pytest.mark.parametrize(
    "fault",
    [{"reward": -1e39}, {"reward": 1e25}, {"obs": np.array([1e20], np.float32)}],
)
def test_a_value_that_would_overflow_stops_at_its_step(fault):
    with pytest.raises(EnvOutputError, match=r"step 3 .* overflow"):
        play(options(partial(Scripted, 3, **fault)))


def test_a_huge_reward_is_fine_where_rewards_are_scaled():
    play(options(partial(Scripted, 3, reward=1e25), scale_rewards=True))


def test_a_teams_score_has_the_rewards_of_agents_that_are_not_playing():
    assert play(options(Shifts), steps=4).scores.take()["episode_rewards"] == [4]


def test_a_team_is_asked_for_its_masks_once_a_step():
    assert play(options(Shifts), steps=3)._copies[0].env.asked == 4


class OwnNormaliser(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean, self.count = 0.0, 0


@pytest.mark.parametrize("wrapper", [NormalizeObservation, NormalizeReward, OwnNormaliser])
def test_wrappers_with_running_statistics_are_refused(wrapper):
    def inside_a_vector():
        return gymnasium.vector.SyncVectorEnv([lambda: wrapper(Scripted())])

    for chosen in (options(Scripted, wrappers=[wrapper]), options(inside_a_vector)):
        with pytest.raises(ValueError, match=f"{wrapper.__name__} .* Leave it out"):
            describe(chosen)


def test_frozen_statistics_are_a_fixed_function():
    def frozen(env):
        env = NormalizeObservation(env)
        env.update_running_mean = False
        return env

    play(options(Scripted, wrappers=[frozen, gymnasium.wrappers.RecordEpisodeStatistics]))


def test_the_end_of_an_episode_scans_only_its_own_row(monkeypatch):
    scanned, scan = [], Observations.faulty_row

    def counted(self, rows=slice(None)):
        scanned.append(len(self.obs[rows]))
        return scan(self, rows)

    monkeypatch.setattr(Observations, "faulty_row", counted)
    play(options(Scripted), steps=4, count=50)
    assert sum(scanned) == 50 * 6


def test_states_carry_only_new_actions_and_restore_once_joined():
    chosen = EnvOptions("Pendulum-v1", max_episode_steps=150, states_in_pieces=True)
    envs, rng, whole = make_envs(chosen, 2, 0, restorable=True), np.random.default_rng(0), None
    for rollout in range(70):
        for _ in range(4):
            envs.step(rng.uniform(-1, 1, (2, 1)).astype(np.float32))
        state = {"envs": envs.get_state()}
        assert len(state["envs"]["actions"][0]) <= 4
        whole = join_states(whole, state)
        assert len(whole["envs"].get("earlier_actions", [[]])[0]) <= 5
        if rollout % 23 == 22:
            obs, envs = envs.obs, make_envs(chosen, 2, 1, restorable=True)
            assert envs.set_state(whole["envs"])
            assert np.array_equal(envs.obs, obs)


class Stale(Scripted):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.random(1)
        return self.obs, {}

    def step(self, action):
        return self.obs, *super().step(action)[1:]


class NoisyRewards(Scripted):
    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, np.random.default_rng().random(), *rest


class StartsOutside(Scripted):
    observation_space = Box(1, 9, (1,))


class Overfull(Scripted):
    observation_space = Box(0, 255, (1,), np.uint8)


@pytest.mark.parametrize(
    ("env", "steps", "said"),
    [
        (Scripted, 8, "All rewards were the same"),
        (Shifts, 8, "All rewards were the same"),
        (Stale, 8, "never changed"),
        (NoisyRewards, 8, "two different episodes"),
        (StartsOutside, 2, "outside its space's bounds"),
        (partial(Overfull, 2, obs=np.array([300])), 8, "outside its space's bounds"),
    ],
)
def test_the_trial_notices_what_the_manual_lists(env, steps, said):
    assert any(said in warning for warning in try_out(options(env), steps).warnings)


def test_the_trial_has_no_warning_for_a_sound_environment():
    assert try_out(options(Cue), 30).warnings == []
