"""Run folders of format 2, which commit 398fda5 stored, act, score and resume as they did."""

import json

import numpy as np
import pytest
from gymnasium.spaces import flatten

import kraal
from kraal.training import RunError
from tests.api import tasks
from tests.release import support
from tests.release.support import FORMAT_2

FIXTURES = support.fixtures_in(FORMAT_2)
# These runs were made by `kraal.train`, with a class as the environment.
FROM_PYTHON = {"ppo": tasks.Mixed, "impala": tasks.PictureAndVector, "sac": tasks.Steer}


@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_stored_policy_gives_the_same_outputs_and_scores(fixture, tmp_path):
    run, expected = support.unpack(fixture, tmp_path), support.expected(fixture)["newest"]
    app = support.application_for(fixture, tmp_path) if "own-model" in fixture.name else None
    if fixture.name.startswith("apex"):
        support.check_outputs(support.outputs(run, app, best=False), expected["outputs"])
    else:
        support.check_outputs(support.played_outputs(run, app), expected["outputs"])
    if "actions" in expected:
        np.testing.assert_allclose(support.own_actions(run, app), expected["actions"], atol=1e-5)
    support.check_scores(support.scores(run, app, best=False), expected["eval"])


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_stored_run_resumes_from_its_weights_and_optimiser_state(fixture, tmp_path):
    support.check_resume(fixture, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["impala-deterministic", "ppo-deterministic", "sac-deterministic"])
def test_a_deterministic_run_goes_on_with_the_samples_that_its_release_would_have(name, tmp_path):
    support.check_resume(FORMAT_2 / name, tmp_path, "resumed_exactly")


def test_a_run_with_an_edited_model_asks_for_its_application(tmp_path):
    with pytest.raises(RunError, match="--app"):
        kraal.load_policy(support.unpack(FORMAT_2 / "impala-own-model", tmp_path))


@pytest.mark.parametrize("recipe", FROM_PYTHON)
def test_a_run_from_python_acts_as_it_did(recipe, tmp_path):
    policy = kraal.load_policy(support.unpack(FORMAT_2 / recipe, tmp_path))
    env = FROM_PYTHON[recipe]()
    actions = [policy.act(env.reset(seed=seed)[0]) for seed in range(12)]
    expected = json.loads((FORMAT_2 / "actions.json").read_text())[recipe]
    np.testing.assert_allclose([flatten(env.action_space, a) for a in actions], expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", FROM_PYTHON)
def test_a_run_from_python_resumes(recipe, tmp_path):
    run = support.unpack(FORMAT_2 / recipe, tmp_path)
    result = kraal.train(resume=run, env=FROM_PYTHON[recipe], total_steps=128)
    assert result.steps == 128
    assert result.metrics[0]["sample_steps"] < 96
    assert result.metrics[-1]["updates"] > 6
