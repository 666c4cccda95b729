"""Run folders of format 1, which commit 0a3a65c stored, act, score and resume as they did."""

import pytest

import kraal
from tests.release import support
from tests.release.support import FORMAT_1

FIXTURES = support.fixtures_in(FORMAT_1)


@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_stored_policy_gives_the_same_outputs_and_scores(fixture, tmp_path):
    run, app = support.unpack(fixture, tmp_path), support.application_for(fixture, tmp_path)
    expected = support.expected(fixture)
    for which in sorted(expected.keys() & {"newest", "best"}):
        best = which == "best"
        support.check_outputs(support.outputs(run, app, best), expected[which]["outputs"])
        support.check_scores(support.scores(run, app, best), expected[which]["eval"])


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FIXTURES)
def test_a_stored_run_resumes_from_its_weights_and_optimiser_state(fixture, tmp_path):
    support.check_resume(fixture, tmp_path)


@pytest.mark.slow
def test_a_trained_run_keeps_its_skill_when_it_resumes(tmp_path):
    run = support.unpack(FORMAT_1 / "trained" / "cartpole", tmp_path)
    stored, policy = support.history(run), kraal.load_policy(run)
    assert [policy([0, 0, lean, 10 * lean]) for lean in (-0.1, 0.1)] == [0, 1]
    result = kraal.train(resume=run, total_steps=stored[-1]["sample_steps"] + 1000)
    assert result.metrics[: len(stored)] == stored
    assert result.steps > stored[-1]["sample_steps"]
    assert result.score > 60


@pytest.mark.slow
def test_a_paddle_run_also_resumes_on_paddle(tmp_path):
    pytest.importorskip("paddle")
    support.check_resume(FORMAT_1 / "impala-paddle", tmp_path, framework="paddle")


def test_a_run_with_an_edited_model_says_how_to_port_its_file(tmp_path):
    support.check_asks_for_porting(FORMAT_1 / "impala-own-model", tmp_path)
