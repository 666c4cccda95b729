"""Run folders and applications of release 0.1.0 still open, act, score and resume as they did."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

import kraal
from kraal.training import RunError
from tests.release import support
from tests.release.support import APPLICATION, FIXTURES, OWN_MODEL

RUNS = sorted(path.name.removesuffix(".tar.xz") for path in FIXTURES.glob("*.tar.xz"))
EXPECTED = {name: json.loads((FIXTURES / f"{name}.json").read_text()) for name in RUNS}
POLICIES = [(name, key) for name in RUNS for key in ("newest", "best") if key in EXPECTED[name]]


@pytest.mark.parametrize(("name", "which"), POLICIES)
def test_a_stored_policy_gives_the_same_outputs_and_scores(name, which, tmp_path):
    run, app = support.unpack(name, tmp_path), support.application_for(name, tmp_path)
    expected, best = EXPECTED[name][which], which == "best"

    for step, wanted in zip(support.outputs(run, app, best), expected["outputs"], strict=True):
        for key, values in wanted.items():
            np.testing.assert_allclose(step[key], values, rtol=1e-4, atol=1e-5, err_msg=key)
    report = support.scores(run, app, best)
    for key, value in expected["eval"].items():
        close = value if isinstance(value, str | None) else pytest.approx(value, 1e-4, 1e-4)
        assert report[key] == close, key


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_from_its_weights_and_optimiser_state(name, tmp_path):
    if "paddle" in name:
        pytest.importorskip("paddle")
    run, app = support.unpack(name, tmp_path), support.application_for(name, tmp_path)
    expected, earlier = EXPECTED[name]["resumed"], support.history(run)

    support.amplify_optimiser(run)
    support.train(name, app, "--resume", run, "--total_steps", expected["total_steps"])

    rows = support.history(run)
    assert rows[: len(earlier)] == earlier
    assert rows[-1]["sample_steps"] >= expected["total_steps"]
    assert rows[-1]["updates"] == expected["updates"] > earlier[-1]["updates"]
    assert set(expected["metric_keys"]) <= set(rows[-1])

    # Layers may be renamed or reshaped, so look for the release's values wherever they now are.
    # SAC's critics and temperature are only in the checkpoint.
    file = support.newest_checkpoint(run) if "sac" in name else run / "policy.safetensors"
    values = np.concatenate([array.ravel() for array in load_file(file).values()])
    for layer, wanted in expected["weights"].items():
        assert abs(values[:, None] - wanted).min(axis=0).max() < 2e-6, layer
    kraal.load_policy(run, app)


def test_a_run_with_an_edited_model_asks_for_its_application(tmp_path):
    with pytest.raises(RunError, match="--app"):
        kraal.load_policy(support.unpack(OWN_MODEL, tmp_path))


def test_a_copy_of_the_released_application_trains_resumes_and_evaluates(tmp_path):
    app, run = shutil.copytree(APPLICATION, tmp_path / "app"), tmp_path / "run"
    flags = "--actor_num 1 --env_num 2 --master_address local --device cpu --hidden_size 4"
    flags += " --train_batch_size 40 --warmup_steps 0 --total_steps 80"
    support.python("train.py", *flags.split(), "--run_dir", run, cwd=app)
    first = support.outputs(run, app, best=False)
    support.python("train.py", "--resume", run, "--total_steps", 160, cwd=app)

    last = support.history(run)[-1]
    assert (last["sample_steps"], last["updates"]) == (160, 4)
    resumed = support.outputs(run, app, best=False)
    assert resumed != first
    # The copy is not edited, so its runs open without it.
    for step, wanted in zip(support.outputs(run, None, best=False), resumed, strict=True):
        np.testing.assert_allclose(step["logits"], wanted["logits"], atol=1e-5)
    assert support.scores(run, app, best=False)["steps"] == [100]
