"""What users do with a run once it has ended: act, evaluate, record, export and start another."""

import cloudpickle
import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import SyncVectorEnv
from imageio_ffmpeg import count_frames_and_secs

import kraal
from tests.api import tasks


@pytest.mark.slow
def test_a_policy_with_local_code_is_exported_and_recorded(train, tmp_path):
    def make():  # it takes no render_mode
        return gymnasium.make("CartPole-v1")

    result = train("ppo", make, encoder=lambda space: tasks.Encoder(space), total_steps=1)
    assert result.policy.export(tmp_path / "policy.onnx") < 1e-3
    obs = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["logits"], {"obs": obs})
    np.testing.assert_allclose(logits, result.policy.outputs(obs)["logits"], atol=1e-5)

    scores = kraal.evaluate(result, episodes=2, max_steps=6, video=tmp_path / "game.mp4")
    assert count_frames_and_secs(tmp_path / "game.mp4")[0] == scores.steps[0]


def test_a_result_stands_for_its_folder(train):
    first = train("ppo", "CartPole-v1", total_steps=1)
    second = train("ppo", "CartPole-v1", total_steps=1, init_from=first)
    assert second.policy.config["init_from"] == str(first.folder)
    assert train(resume=first, total_steps=200).folder == first.folder
    assert kraal.load_policy(first).config["total_steps"] == 200


@pytest.mark.parametrize("env", [tasks.Copy, tasks.PictureAndVector, tasks.MaskedRecall])
def test_a_policy_of_one_environment_acts_on_a_vector_environment(train, env):
    policy = train("ppo", env, total_steps=1).policy
    alone = []
    for seed in range(5):
        policy.reset()
        alone.append(policy.act(*env().reset(seed=seed)))
    np.testing.assert_equal(policy.act(*SyncVectorEnv([env] * 5).reset(seed=0)), np.array(alone))


def test_a_batch_may_bring_the_empty_mask_at_an_episodes_end(train):
    policy = train("ppo", tasks.MaskedRecall, total_steps=1).policy
    envs = SyncVectorEnv([tasks.MaskedRecall] * 2)  # it shows that mask, and resets a step later
    obs, infos = envs.reset(seed=0)
    for _ in range(9):
        obs, _, ended, _, infos = envs.step(policy.act(obs, infos))
    assert ended.all()
    policy.reset()
    with pytest.raises(ValueError, match="forbids every action"):
        policy.act(obs, infos)


def test_rows_are_forgotten_one_by_one(train):
    policy = train("ppo", tasks.Steer, total_steps=1, lstm=True).policy
    obs = np.ones((2, 2), np.float32)
    first = policy.act(obs)
    policy.reset(np.flatnonzero([False, True]))
    second = policy.act(obs)
    assert second[0] != first[0] and second[1] == first[1]
    with pytest.raises(TypeError, match="flatnonzero"):
        policy.reset(np.array([False, True]))
    with pytest.raises(TypeError, match=r"default_rng\(3\)"):
        policy.act(obs, rng=3)


def test_a_policy_can_be_sent_to_actors_as_an_opponent(train):
    result = train("ppo", tasks.Steer, total_steps=1)
    for policy in (result.policy, kraal.load_policy(result)):
        action = policy.act([1, 0])
        assert cloudpickle.loads(cloudpickle.dumps(policy)).act([1, 0]) == action


def test_numpy_scalars_and_gymnasiums_wrappers_need_not_be_given_again(train):
    own = {"env_kwargs": {"g": np.int64(3)}, "wrappers": [gymnasium.wrappers.TimeAwareObservation]}
    result = train("sac", "Pendulum-v1", total_steps=1, **own)
    assert result.policy.config["env_kwargs"] == {"g": 3}
    assert kraal.evaluate(result.folder, episodes=1) == kraal.evaluate(result, episodes=1)


def test_a_built_environment_is_named_by_its_class_and_takes_no_arguments(train):
    result = train("ppo", lambda size: tasks.Copy(), env_kwargs={"size": (2, 3)}, total_steps=1)
    assert result.policy.config["env_kwargs"] == {"size": "(2, 3)"}
    assert kraal.evaluate(result, tasks.Copy(), episodes=2).episodes == 2
    built = train("ppo", gymnasium.make("CartPole-v1"), total_steps=1)
    assert built.policy.config["env_name"] == "CartPoleEnv"


def test_statistics_that_a_run_cannot_save_are_refused(train):
    with pytest.raises(kraal.SettingsError, match="normalise_obs"):
        train("ppo", tasks.Copy, wrappers=[gymnasium.wrappers.NormalizeObservation], total_steps=1)


def test_usual_slips_get_their_remedy(train):
    with pytest.raises(kraal.SettingsError, match=r'kraal.train\("ppo", Copy\)'):
        kraal.train(tasks.Copy)
    with pytest.raises(kraal.SettingsError, match=r"(?s)mean entropy_bonus.*mean sample_batch_st"):
        train("ppo", tasks.Copy, ent_coef=0.1, n_steps=5)
