"""The named and the flat form of an exported policy, against `policy.act`."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from kraal.models._ort import cpu_session
from tests.changes.test_critic_obs import Everything

VECTORS = {
    "state": spaces.Box(-1, 1, (2, 2), np.float64),
    "gear": spaces.Discrete(3, start=-1),
    "secret": spaces.Box(-1, 1, (2,)),
    "dials": spaces.MultiDiscrete([2, 3], start=[5, 0]),
    "cat": spaces.MultiBinary(2),  # also the name of a node in the graph
}
PICTURES = {
    "camera": spaces.Box(0, 255, (50, 60, 3), np.uint8),
    "map": spaces.MultiBinary((16, 16)),
    "secret": spaces.Box(-1, 1, (2,)),
    "action_mask": spaces.Box(1, 1, (3,), np.int8),
}


class Noise(gymnasium.Env):
    action_space = spaces.Discrete(3)

    def __init__(self, pictures=False):
        self.observation_space = spaces.Dict([*(PICTURES if pictures else VECTORS).items()])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


def exported(policy, tmp_path, named):
    policy.export(tmp_path / "policy.onnx", named=named)
    session = cpu_session((tmp_path / "policy.onnx").read_bytes())
    names = [each.name for each in session.get_outputs()]
    return session, lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def logits_of_act(policy, obs, monkeypatch):
    found, step = [], policy._step
    with monkeypatch.context() as patch:
        patch.setattr(policy, "_step", lambda *given: found.append(step(*given)) or found[0])
        policy.act(obs)
    return found[0]["logits"]


def observations(pictures):
    env = Noise(pictures)
    samples = [env.reset(seed=0)[0]] + [env.step(0)[0] for _ in range(5)]
    return [{key: value for key, value in obs.items() if key != "secret"} for obs in samples]


def batched(obs):
    return {key: np.asarray(value)[None] for key, value in obs.items()}


@pytest.mark.slow
@pytest.mark.parametrize("own", [{"core": "lstm"}, {"encoder": Everything}])
def test_named_inputs_are_the_environments_own(train, tmp_path, monkeypatch, own):
    policy = train("ppo", Noise, critic_obs=["secret"], total_steps=128, **own).policy
    _, run = exported(policy, tmp_path, named=True)
    memory = {}
    if policy.recurrent:
        memory = {"policy.state": np.zeros((1, 64), np.float32), "last_action": np.int64([-1])}
        memory["last_reward"] = np.float32([0])
    for obs in observations(pictures=False):
        outputs = run(batched(obs) | memory)
        expected = logits_of_act(policy, obs, monkeypatch)
        np.testing.assert_allclose(outputs["logits"], expected, atol=1e-5)
        if memory:
            memory |= {"policy.state": outputs["next_state"], "last_action": outputs["action"]}


@pytest.mark.slow
def test_pictures_are_shrunk_and_stacked_in_the_graph(train, tmp_path, monkeypatch):
    settings = {"env_kwargs": {"pictures": True}, "critic_obs": ["secret"], "total_steps": 128}
    policy = train("ppo", Noise, **settings).policy
    _, run = exported(policy, tmp_path, named=True)
    frames = np.zeros((1, 12, 42, 42), np.uint8)
    for index, obs in enumerate(observations(pictures=True)):
        obs["action_mask"] = np.int8([1, index % 2, 1])
        start = np.array([index == 0])
        outputs = run(batched(obs) | {"frames.camera": frames, "episode_start": start})
        frames = outputs["next_frames.camera"]
        expected = logits_of_act(policy, obs, monkeypatch)
        np.testing.assert_allclose(outputs["logits"], expected, atol=2e-3)
        stack = policy.spaces.split(policy._live._episodes[None].obs)[0]
        assert np.abs(frames.astype(int) - stack).max() <= 1


@pytest.mark.slow
def test_the_flat_form_prints_and_stores_a_layout_that_is_true(
    train, tmp_path, monkeypatch, capsys
):
    policy = train("ppo", Noise, critic_obs=["secret"], total_steps=128).policy
    session, run = exported(policy, tmp_path, named=False)
    assert "obs[4:7] is 'gear', one-hot.\nobs[7:12] is 'dials'" in capsys.readouterr().out
    layout = json.loads(session.get_modelmeta().custom_metadata_map["kraal.layout"])
    for obs in observations(pictures=False):
        row = np.zeros((1, layout[-1]["stop"]), np.float32)
        for each in layout:
            key = each["key"]
            row[0, each["start"] : each["stop"]] = spaces.flatten(VECTORS[key], obs[key])
        expected = logits_of_act(policy, obs, monkeypatch)
        np.testing.assert_allclose(run({"obs": row})["logits"], expected, atol=1e-5)
