"""Run folders of format 2, which commit 398fda5 stored, act, score and resume as they did."""

import json

import numpy as np
import pytest
from gymnasium.spaces import flatten

import kraal
from tests.api import tasks
from tests.release import support
from tests.release.support import FORMAT_2

FIXTURES = support.fixtures_in(FORMAT_2)
# These runs were made by `kraal.train`, with a class as the environment.
FROM_PYTHON = {"ppo": tasks.Mixed, "impala": tasks.PictureAndVector, "sac": tasks.Steer}


@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_stored_policy_gives_the_same_outputs_and_scores(fixture, tmp_path):
    support.check_acting(fixture, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_stored_run_resumes_from_its_weights_and_optimiser_state(fixture, tmp_path):
    support.check_resume(fixture, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["impala-deterministic", "ppo-deterministic"])
def test_a_deterministic_run_goes_on_with_the_samples_that_its_release_would_have(name, tmp_path):
    support.check_resume(FORMAT_2 / name, tmp_path, "resumed_exactly")


@pytest.mark.slow
def test_a_paddle_run_also_resumes_on_paddle(tmp_path):
    pytest.importorskip("paddle")
    support.check_resume(FORMAT_2 / "impala-paddle-plain", tmp_path, framework="paddle")


@pytest.mark.slow
def test_the_application_resumes_a_paddle_run_with_a_memory_on_pytorch(tmp_path):
    fixture = FORMAT_2 / "impala-paddle"
    run, app = support.unpack(fixture, tmp_path), support.application_for(fixture, tmp_path)
    wanted = support.expected(fixture)["resumed"]
    flags = ["--resume", run, "--total_steps", wanted["total_steps"]]
    flags += ["--env_name", support.description(run)["config"]["env_name"]]
    with pytest.raises(AssertionError, match="Add --framework torch"):
        support.train(fixture.name, app, *flags)
    support.train(fixture.name, app, *flags, "--framework", "torch")
    assert support.history(run)[-1]["updates"] == wanted["updates"]


def test_a_run_with_an_edited_model_says_how_to_port_its_file(tmp_path):
    support.check_asks_for_porting(FORMAT_2 / "impala-own-model", tmp_path)


@pytest.mark.parametrize("recipe", FROM_PYTHON)
def test_a_run_from_python_acts_as_it_did(recipe, tmp_path):
    policy = kraal.load_policy(support.unpack(FORMAT_2 / recipe, tmp_path))
    env = FROM_PYTHON[recipe]()
    actions = [policy.act(env.reset(seed=seed)[0], reward=0.0) for seed in range(12)]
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
