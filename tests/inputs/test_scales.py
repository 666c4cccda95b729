"""Observations of any scale and offset."""

from functools import partial

import numpy as np
import pytest

import kraal
from kraal import models
from kraal.envs import EnvOptions, describe, make_envs
from kraal.models._ort import cpu_session
from kraal.ops import ops_for
from tests.inputs.envs import LOCAL, Cue, options
from tests.training.inline import quickly

CUES = [
    ({}, "usual"),
    ({"scale": 1e-9, "dtype": "float32", "blank": 3}, "usual"),
    ({"scale": 1e-9}, "extreme"),
    ({"scale": 1e-25, "dtype": "float32"}, "extreme"),
    ({"scale": 1e25, "dtype": "float32"}, "extreme"),
    ({"offset": 1e6, "dtype": "float32"}, "extreme"),
    ({"offset": 1e12}, "float64"),
    ({"offset": 1.0, "scale": 1e-9}, "float64"),
    ({"scale": 1e-60}, "float64"),
    ({"scale": 1e60}, "float64"),
]


@pytest.mark.parametrize("framework", ["torch", pytest.param("paddle", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("cue", "precision"), CUES)
def test_a_cue_reaches_the_network_at_a_size_near_one(cue, precision, framework):
    spaces = describe(options(partial(Cue, **cue)))
    assert spaces.precision == precision
    envs = make_envs(options(partial(Cue, **cue), known_spaces=spaces), 37, seed=0)
    layer, ops = models.backend(framework).normaliser(spaces.layout[0], True), ops_for(framework)
    for _ in range(8):
        envs.step(np.zeros(37, int))
        layer.observe(envs.obs)
    inputs = ops.to_numpy(layer(ops.to_tensor(envs.obs, layer.mean)))
    assert inputs.dtype == np.float32
    assert 0.8 < inputs[:, 0].std() < 1.3
    assert abs(inputs[:, 0].mean()) < 0.5
    assert not inputs[:, 1].any()  # a constant
    rounded = ops.to_numpy(layer(ops.to_tensor(envs.obs + np.float32([0, 1e-7]), layer.mean)))
    assert abs(rounded[:, 1]).max() < 0.01


def test_changes_that_an_encoders_float32_would_lose_are_refused():
    with pytest.raises(ValueError, match="Subtract its offset"):
        describe(options(partial(Cue, offset=1e12), raw_obs=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ppo", {"total_steps": 4096}),
        ("impala", {"total_steps": 6000}),
        ("sac", {"total_steps": 600, "learning_starts": 200, "hidden_size": 32}),
    ],
)
def test_a_cue_on_a_large_offset_is_learnt_and_exported(recipe, settings, tmp_path):
    cue = {"offset": 1e12, "continuous": recipe == "sac"}
    with quickly():
        result = kraal.train(
            recipe, Cue, env_kwargs=cue, run_dir=tmp_path / "run", **settings, **LOCAL
        )
    policy = kraal.load_policy(result.folder)
    assert kraal.evaluate(policy, env=Cue, episodes=5).mean == 10
    assert EnvOptions.from_config(policy.config).obs_precision == "float64"

    obs = np.array([[1e12 - 1, 0.3], [1e12 + 1, 0.3]])
    assert [np.ravel(policy.act(each))[0] > 0 for each in obs] == [False, True]
    policy.export(tmp_path / "policy.onnx")
    session = cpu_session((tmp_path / "policy.onnx").read_bytes())
    assert (session.run(["action"], {"obs": obs})[0].ravel() > 0).tolist() == [False, True]
