"""Inputs of a run and of its policy: settings, another run's weights, rewards and exports."""

import numpy as np
import pytest
import torch

import kraal
from kraal.errors import SettingsError
from kraal.models._ort import cpu_session
from kraal.policies import export
from kraal.policies.forms import Flat
from kraal.recipes import find_recipe
from kraal.training.resolve import resolve_arguments
from tests.inputs.envs import LOCAL, Cue, Named, Scripted
from tests.training.inline import quickly

TINY = LOCAL | {"total_steps": 32, "sample_batch_steps": 4, "hidden_size": 4, "optimizer": "adam"}


def train(env, folder, recipe="ppo", **settings):
    with quickly():
        return kraal.train(recipe, env, run_dir=folder, **TINY | settings)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("master_address", "localhost:99999", "a port from 1 to 65535"),
        ("master_address", "localhost", "host:port"),
        ("master_address", "a..b:80", "host:port"),
        ("device", "gpu", "cuda:N"),
    ],
)
def test_a_wrong_setting_is_explained_in_words(key, value, words):
    with pytest.raises(SettingsError, match=f"{key} = .*{words}") as caught:
        resolve_arguments(find_recipe("ppo"), {key: value})
    assert "pattern" not in str(caught.value)


def test_init_from_names_parts_that_moved(tmp_path):
    def sizes(*pairs):
        return {"sizes": [list(pair) for pair in pairs]}

    first = train(Named, tmp_path / "a", env_kwargs=sizes(("a", 1), ("b", 2))).folder
    for moved in (sizes(("b", 2), ("a", 1)), sizes(("a", 2), ("b", 1))):
        with pytest.raises(SettingsError, match=r"init_from .* were 'a' Box\[1\], 'b' Box\[2\]"):
            train(Named, tmp_path / "b", env_kwargs=moved, init_from=first)
    train(Named, tmp_path / "b", env_kwargs=sizes(("a", 1), ("b", 2)), init_from=first)


def test_init_from_keeps_the_precision_of_the_weights(tmp_path):
    first = train(Cue, tmp_path / "a", env_kwargs={"offset": 1e12}).folder
    assert train(Cue, tmp_path / "b", init_from=first).policy.spaces.precision == "float64"


def test_init_from_names_critics_that_do_not_fit(tmp_path):
    first = train("Pendulum-v1", tmp_path / "a", "sac").folder
    with pytest.raises(SettingsError, match="critics do not fit: bias0"):
        train("Pendulum-v1", tmp_path / "b", "sac", init_from=first, critic_size=7)


def test_a_memory_that_reads_the_last_reward_needs_it(tmp_path):
    policy, obs = train(Scripted, tmp_path, core="gru", lstm_last_reward=True).policy, [0.0]
    for act in (policy.act, policy):
        act(obs)
        with pytest.raises(ValueError, match="last reward"):
            act(obs)
        act(obs, reward=0.0)
    policy(obs, done=True)


class UnitLength(torch.nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, obs):
        return obs / (obs.abs() + 1e-8)


@pytest.mark.slow
def test_an_export_keeps_small_constants_and_is_checked_on_zeros(tmp_path, monkeypatch):
    policy, path = train(Scripted, tmp_path / "run", encoder=UnitLength).policy, tmp_path / "p.onnx"
    policy.export(path)
    zeros = np.zeros((1, 1), np.float32)
    (logits,) = cpu_session(path.read_bytes()).run(["logits"], {"obs": zeros})
    assert np.allclose(logits, policy.outputs(zeros)["logits"], atol=1e-5)

    with monkeypatch.context() as patch:  # a graph that has lost the constant
        patch.setattr(UnitLength, "forward", lambda self, obs: obs / obs.abs())
        broken = export.convert(Flat(policy._network))
    monkeypatch.setattr(export, "convert", lambda *given: broken)
    with pytest.raises(kraal.RunError, match="differs"):
        policy.export(path)
