"""`load_policy` and `kraal export`, against the agent that training uses."""

import os
import sys
import types

import numpy as np
import onnxruntime
import pytest
import torch

from kraal import load_policy
from kraal.envs import Spaces
from kraal.policies import export
from kraal.policies.forms import Flat
from kraal.policies.networks import Network
from kraal.recipes.impala import files
from kraal.store.folder import POLICY
from kraal.store.storage import save_arrays
from kraal.training import RunError
from tests.cli.support import ROOT, edit_description, fail, make_run, succeed


def random_obs(spaces, count, rng):
    if spaces.pixels:
        return rng.integers(0, 256, (count, *spaces.obs_shape), np.uint8)
    return rng.normal(size=(count, *spaces.obs_shape)).astype(np.float32)


def recurrent_steps(agent, spaces, clip=lambda rewards: rewards):
    """Yield (obs, previous rewards, previous dones, logits) for an actor that plays greedily."""
    rng = np.random.default_rng(0)
    agent.reset(3)
    rewards, dones = np.zeros(3, np.float32), np.zeros(3, bool)
    for _ in range(10):
        obs = random_obs(spaces, 3, rng)
        _, logits = agent.sample(obs)
        yield obs, rewards, dones, logits
        rewards, dones = rng.normal(size=3).astype(np.float32), rng.random(3) < 0.3
        agent.observe(logits.argmax(axis=1), clip(rewards), dones)


@pytest.mark.parametrize("env_name", ["CartPole-v1", "tests.probes:Picture-v0"])
def test_single_observations_and_batches_match_the_agent(tmp_path, env_name):
    agent, policy = make_run(tmp_path, env_name), load_policy(str(tmp_path))
    obs = random_obs(policy.spaces, 5, np.random.default_rng(0))
    logits = agent.sample(obs)[1]
    np.testing.assert_allclose(policy.outputs(obs)["logits"], logits, atol=1e-5)
    singles = [policy(one) for one in obs]
    assert singles == policy(obs).tolist() == logits.argmax(axis=1).tolist()
    assert type(singles[0]) is int


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lstm_last_action": False},
        {"lstm_last_reward": False},
        {"lstm_last_action": False, "lstm_last_reward": False},
        {"clip_rewards": True},
    ],
)
def test_an_lstm_remembers_as_its_actor_does(tmp_path, settings):
    agent, policy = make_run(tmp_path, "Acrobot-v1", core="lstm", **settings), load_policy(tmp_path)
    clip = np.sign if "clip_rewards" in settings else np.copy
    steps = list(recurrent_steps(agent, policy.spaces, clip))
    for *inputs, logits in steps:
        np.testing.assert_allclose(policy.outputs(*inputs)["logits"], logits, atol=1e-5)

    with pytest.raises(ValueError, match="reset"):
        policy(steps[0][0][0])
    policy.reset()
    for *inputs, logits in steps:
        alone = policy.outputs(*(rows[1] for rows in inputs))
        np.testing.assert_allclose(alone["logits"], logits[1], atol=1e-5)


def test_bad_observations_are_refused(cartpole, pong_lstm):
    with pytest.raises(ValueError, match=r"Give \(4,\)"):
        load_policy(cartpole)(np.zeros((4, 3)))
    with pytest.raises(ValueError, match="NaN"):
        load_policy(cartpole)([0, 0, np.nan, 0])
    with pytest.raises(ValueError, match="uint8"):
        load_policy(pong_lstm[0])(np.zeros((4, 42, 42)))


def test_continuous_actions_are_scaled_and_clipped_where_bounded():
    spaces = Spaces((3,), 3, (10.0, -np.inf, 0.0), (20.0, np.inf, np.inf))
    network = Network(torch.nn.Identity(), spaces, {"encoding": 1})
    actions = network.run({"obs": np.float32([[0.5, -7, 7], [3, 7, -7]])})["action"]
    assert actions.tolist() == [[17.5, -7, 7], [20, 7, 0]]


def test_paddle_weights_act_the_same(tmp_path, monkeypatch):
    paddle = pytest.importorskip("paddle")
    make_run(tmp_path, "tests.probes:Picture-v0", framework="paddle")
    policy = load_policy(tmp_path)
    with files.importing_from(ROOT):
        os.environ["PARL_BACKEND"] = "paddle"
        from atari_model import AtariModel
    model = AtariModel(2, policy.config, policy.spaces)
    obs = random_obs(policy.spaces, 5, np.random.default_rng(0))
    model.standardise.observe(obs)
    save_arrays(tmp_path / POLICY, model.get_weights(), None)

    monkeypatch.setenv("PARL_BACKEND", "paddle")
    expected = model.policy(paddle.to_tensor(obs)).numpy()
    np.testing.assert_allclose(load_policy(tmp_path).outputs(obs)["logits"], expected, atol=1e-6)
    assert os.environ["PARL_BACKEND"] == "paddle"


@pytest.mark.parametrize("ending", ["", "raise KeyError('unfinished')"])
def test_loading_leaves_the_caller_as_it_was(cartpole, tmp_path, monkeypatch, ending):
    app = tmp_path / "app"
    succeed("init", app)
    (app / "my_layers").mkdir()
    (app / "my_layers/extra.py").touch()
    with (app / "atari_model.py").open("a") as file:
        file.write(f"import my_layers.extra\n{ending}")
    edit_description(cartpole, own_model=True)
    monkeypatch.setitem(sys.modules, "impala_config", mine := types.ModuleType("impala_config"))
    monkeypatch.delitem(sys.modules, "atari_model", raising=False)
    monkeypatch.delenv("PARL_BACKEND", raising=False)
    before = sys.path[:], dict(os.environ), torch.get_rng_state().tolist()

    if ending:
        with pytest.raises(RunError, match="unfinished"):
            load_policy(cartpole, app)
    else:
        assert load_policy(cartpole, app)(np.zeros(4)) in (0, 1)
    assert before == (sys.path, dict(os.environ), torch.get_rng_state().tolist())
    assert sys.modules["impala_config"] is mine
    assert not {"atari_model", "my_layers", "my_layers.extra"} & sys.modules.keys()


def test_code_in_a_run_folder_is_not_run(cartpole, monkeypatch):
    (cartpole / "atari_model.py").write_text("raise SystemExit")
    monkeypatch.chdir(cartpole)
    monkeypatch.syspath_prepend(cartpole)
    assert load_policy(".")(np.zeros(4)) in (0, 1)


def test_weights_of_another_shape_ask_for_the_model(cartpole):
    edit_description(cartpole, {"hidden_size": 9}, own_model=None)
    message = fail("export", cartpole)
    assert "(2, 8) in the run and (2, 9) in the model" in message and "--app" in message
    assert "is not a folder" in fail("export", cartpole, "--app", cartpole / "absent")


@pytest.mark.slow
def test_an_exported_lstm_follows_the_actor(pong_lstm, tmp_path):
    folder, agent = pong_lstm
    printed = succeed("export", folder, "--output", tmp_path / "pong.onnx").stdout
    assert "obs uint8[batch, 4, 42, 42]" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["pong.onnx"]
    graph = (tmp_path / "pong.onnx").read_bytes()
    assert os.fsencode(ROOT) not in graph

    session = onnxruntime.InferenceSession(graph)
    state, action = np.zeros((3, 16), np.float32), np.full(3, -1)
    for obs, reward, done, expected in recurrent_steps(agent, load_policy(folder).spaces):
        state[done], action[done] = 0, -1
        inputs = {"obs": obs, "state": state, "last_action": action, "last_reward": reward * ~done}
        action, logits, state = session.run(["action", "logits", "next_state"], inputs)
        np.testing.assert_allclose(logits, expected, atol=1e-4)

    other = load_policy(folder)._network
    other.model.standardise.mean += 5
    with pytest.raises(RunError, match="differs from the policy"):
        export.check(graph, Flat(other))


@pytest.mark.slow
def test_an_exported_continuous_policy_gives_the_environments_scale(sac_run):
    succeed("export", sac_run)
    session = onnxruntime.InferenceSession(sac_run / "policy.onnx")
    obs = np.linspace(-9, 9, 100, dtype=np.float32)[:, None]
    action, unit = session.run(["action", "unit_action"], {"obs": obs})
    np.testing.assert_allclose(action, [15, -2] + unit * [5, 1], atol=1e-5)
    np.testing.assert_allclose(action, load_policy(sac_run)(obs), atol=1e-5)
