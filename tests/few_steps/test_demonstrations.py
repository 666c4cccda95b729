"""Demonstrations: learning from them, refusing those that do not fit, and Minari's datasets."""

from copy import deepcopy

import numpy as np
import pytest

import kraal
from kraal.collect.demonstrations import encode_episodes
from kraal.envs import EnvOptions, describe
from kraal.store.folder import read_description
from tests.api import tasks
from tests.few_steps.tasks import Lock, Reach, opens_the_lock, played
from tests.probes import CueRecall

SHOWN = played(Lock(), opens_the_lock, 3)


@pytest.mark.parametrize("recipe", ["ppo", pytest.param("impala", marks=pytest.mark.slow)])
def test_cloning_opens_the_lock_and_training_keeps_it_open(train, recipe):
    cloned = train(recipe, Lock, demonstrations=SHOWN, total_steps=0)
    assert kraal.evaluate(cloned, episodes=1).mean == 1
    trained = train(resume=cloned.folder, env=Lock, total_steps=1500)  # it needs them no more
    assert trained.score > 0.4  # by chance, once in 500,000 episodes
    assert next(row["vf_loss"] for row in trained.metrics if row.get("updates")) < 2  # or over 20


@pytest.mark.slow
def test_a_memory_is_cloned_too(train):
    env = CueRecall()
    shown = played(env, lambda obs: env.bit * int(obs[1]), 40)
    result = train("ppo", CueRecall, demonstrations=shown, total_steps=0, core="gru")
    assert kraal.evaluate(result, episodes=20).mean == 1


@pytest.mark.slow
def test_dqn_opens_the_lock_from_batches_that_are_half_demonstrations(train):
    first = train("dqn", Lock, demonstrations=SHOWN, total_steps=150)
    result = train(resume=first.folder, env=Lock, total_steps=1500)
    assert kraal.evaluate(result, episodes=1).mean == 1  # by chance, once in 500,000 episodes


@pytest.mark.slow
def test_other_episodes_make_another_experiment(train):
    def name(episodes):
        folder = train("dqn", Lock, demonstrations=episodes, total_steps=1).folder
        return read_description(folder).config["demonstrations"]

    other = [SHOWN[0], SHOWN[1], played(Lock(), lambda obs: 1, 1)[0]]
    assert name(SHOWN) == name(deepcopy(SHOWN)) != name(other)


@pytest.mark.parametrize(
    ("field", "step", "value", "message"),
    [
        ("actions", 4, 3, "episode 1, step 4, has the action 3, which is outside Discrete"),
        ("actions", 4, 0.5, "episode 1, step 4, has the action 0.5"),
        ("observations", 12, 40, "episode 1, step 12, has an observation"),
        ("rewards", 2, np.nan, "episode 1, step 2, has the reward nan"),
        ("terminations", 5, True, "episode 1, step 5, has an end before its last step"),
        ("observations", slice(12, None), [], "episode 1 has 12 observations, 12 actions"),
    ],
)
def test_data_that_does_not_fit_is_refused_with_its_place(
    train, field, step, value, message, tmp_path
):
    episodes = deepcopy(SHOWN)
    episodes[1][field][step] = value
    with pytest.raises(kraal.SettingsError, match=message):
        train("ppo", Lock, demonstrations=episodes)
    assert not any(tmp_path.iterdir())


def test_no_steps_are_refused_where_nothing_would_be_learnt(train):
    with pytest.raises(kraal.SettingsError, match="total_steps = 0: only PPO and IMPALA"):
        train("dqn", Lock, demonstrations=SHOWN, total_steps=0)


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    return pytest.importorskip("minari")


def test_a_functions_episodes_are_saved_and_read_as_they_were_played(minari):
    def steer(obs):
        return (obs["desired_goal"] - obs["achieved_goal"]) / 0.4  # beyond the bounds, at first

    scores = kraal.evaluate(steer, Reach, episodes=3, save_episodes="reach/expert-v0")
    assert scores.info == {"is_success": 1}
    dataset = minari.load_dataset("reach/expert-v0")
    assert [episode.rewards.sum() for episode in dataset] == scores.scores
    options = EnvOptions("own", env_source=Reach)
    for episode in encode_episodes("reach/expert-v0", describe(options), options):
        moved = episode.next_obs()[:, 0, :4] - episode.obs[:, 0, :4]
        np.testing.assert_allclose(moved, 0.4 * episode.actions[:, 0], atol=1e-6)
        assert episode.truncated[:, 0].tolist() == [False] * 9 + [True]
    with pytest.raises(kraal.RunError, match="never overwritten"):
        kraal.evaluate(steer, Reach, save_episodes="reach/expert-v0")


@pytest.mark.parametrize(
    "env", [tasks.Masked, tasks.PictureAndVector, tasks.Steer, "PongNoFrameskip-v4"]
)
def test_a_policys_episodes_are_saved_with_all_that_it_saw(train, minari, env):
    policy = train("ppo", env, total_steps=1, env_num=1).policy
    kraal.evaluate(policy, episodes=2, max_steps=20, epsilon=0, save_episodes="own-v0")
    episodes = encode_episodes(minari.load_dataset("own-v0"), policy.spaces, policy._env_options())
    assert len(episodes) == 2
    for episode in episodes:
        outputs = policy.outputs(episode.obs[:, 0])
        np.testing.assert_allclose(
            outputs.get("unit_action", outputs["action"]), episode.actions[:, 0], atol=1e-5
        )
