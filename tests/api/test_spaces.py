"""Each kind of space is learnt, and acts, evaluates and exports. Ignoring a part would fail."""

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import kraal
from tests.api import tasks
from tests.api.support import play
from tests.cli.support import succeed


def until_solved(progress):
    if progress.steps > 500 and (progress.metrics["mean_episode_rewards"] or 0) > 0.93:
        progress.stop()


@pytest.mark.parametrize(
    ("recipe", "env"),
    [
        ("ppo", tasks.PictureAndVector),
        ("ppo", tasks.ManyChoices),
        ("ppo", tasks.Mixed),
        ("ppo", tasks.FloatGrid),
        ("impala", tasks.PictureAndVector),
        ("impala", tasks.Mixed),
        ("impala", tasks.Steer),
        ("sac", tasks.SteerByBoth),
    ],
)
@pytest.mark.slow
def test_it_is_learnt_and_played_from_the_folder(train, recipe, env):
    steps = 1_200 if recipe == "sac" else 30_000
    result = train(recipe, env, total_steps=steps, callbacks=[until_solved])
    policy = kraal.load_policy(result.folder)
    assert play(policy, env()) > 0.9
    assert kraal.evaluate(policy, env, episodes=20).mean > 0.9


@pytest.mark.parametrize(
    ("recipe", "where"), [("ppo", "info"), ("ppo", "method"), ("impala", "observation")]
)
@pytest.mark.slow
def test_masks_hold_with_a_memory_and_factored_actions(train, recipe, where):
    settings = {"env_kwargs": {"where": where}, "lstm": True, "callbacks": [until_solved]}
    result = train(recipe, tasks.MaskedRecall, total_steps=40_000, **settings)
    assert result.metrics[-1]["actor_restarts"] == 0
    assert result.metrics[0]["entropy"] < np.log(2) + 1e-3  # the loss sees the masks too
    assert play(result.policy, tasks.MaskedRecall(where), masks=where == "method") == 1
    assert kraal.evaluate(result.policy, episodes=20).mean == 1
    if where != "observation":
        with pytest.raises(ValueError, match="no mask"):
            result.policy.act(np.zeros(2))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala"])
def test_a_team_shares_a_policy_though_agents_leave(train, recipe):
    result = train(recipe, tasks.Leavers, total_steps=3_000, env_num=6)
    last = result.metrics[-1]
    assert last["sample_steps"] == pytest.approx(6 * last["episodes"], abs=40)
    assert kraal.evaluate(result.policy).mean == pytest.approx(2)
    env = tasks.Leavers()
    assert result.policy.act(*env.reset(seed=1)) == env.bits


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_is_stepped_as_one(train, mode):
    def make():
        return SyncVectorEnv([tasks.Copy] * 8, autoreset_mode=mode)

    result = train("ppo", make, total_steps=1_500, env_num=2)
    assert result.metrics[-1]["episodes"] == result.steps  # no reset counts as a step
    assert kraal.evaluate(result.policy, episodes=4).scores == [1] * 4
    obs, info = make().reset(seed=0)
    assert result.policy.act(obs, info).tolist() == (obs[:, 0] + 3).tolist()


def test_an_id_may_be_registered_only_as_a_vector_environment(train, monkeypatch):
    entry = gymnasium.spec("CartPole-v1").vector_entry_point
    spec = gymnasium.envs.registration.EnvSpec("Poles-v0", vector_entry_point=entry)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    result = train("ppo", spec.id, env_kwargs={"num_envs": 5}, env_num=1, total_steps=1)
    assert result.policy.spaces.rows == 5


@pytest.mark.slow
def test_parts_masks_and_a_memory_are_exported(train):
    def make():
        env = tasks.SteerByBoth()
        env.action_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(3), env.action_space])
        env.info, env.pay = lambda: {"action_mask": [0, 1, 0]}, lambda action: 0
        return env

    result = train("ppo", make, total_steps=100, lstm=True)
    succeed("export", result.folder)
    session = onnxruntime.InferenceSession(result.folder / "policy.onnx")
    inputs = result.policy._network.blank_inputs(2)
    assert [*inputs][:3] == ["obs.camera", "obs", "action_mask"]
    inputs["action_mask"][[0, 1], [2, 0]] = True
    assert session.run(["action"], inputs)[0][:, 0].tolist() == [2, 0]


def test_an_atari_policy_takes_the_emulators_screen(train):
    policy = train("ppo", "ALE/Pong-v5", total_steps=8, env_num=1, hidden_size=8).policy
    screen, _ = gymnasium.make("ALE/Pong-v5").reset(seed=0)
    assert policy.act(screen) in range(6)
    (stack,) = policy._live._episodes[None].obs
    ours = kraal.envs.make_envs(kraal.envs.EnvOptions("ALE/Pong-v5"), 1, seed=0).obs[0]
    assert stack.shape == ours.shape and (stack == stack[0]).all()


@pytest.mark.parametrize("recipe", ["ppo", "impala"])
@pytest.mark.parametrize("env", [tasks.Leavers, tasks.MaskedRecall])
@pytest.mark.slow
def test_teams_and_masks_resume_exactly(train, recipe, env):
    settings = {"deterministic": True, "lstm": True, "env_num": 4, "sample_batch_steps": 2}
    settings |= {"train_batch_size": 8, "lr_decay_steps": None}
    whole = train(recipe, env, total_steps=160, **settings)
    half = train(recipe, env, total_steps=70, **settings)
    resumed = train(resume=half.folder, env=env, total_steps=160)
    weights = (run.policy._network.state_dict() for run in (whole, resumed))
    np.testing.assert_equal(*({k: v.numpy() for k, v in each.items()} for each in weights))
