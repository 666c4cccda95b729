import json

import numpy as np
import pytest
import torch
from PIL import Image

from kraal import load_policy, plot
from kraal.envs import Spaces
from kraal.envs.pathfinding import HeuristicPolicy, Instance, score, unseen_instances
from kraal.pathfinding import evaluation as _paths
from kraal.pathfinding.policy import make_network
from kraal.pathfinding.settings import ApexSettings
from kraal.store.checkpoints import Checkpoints
from kraal.store.folder import METRICS, Description, write_description
from tests.cli.support import edit_description, evaluate, fail, kraal, make_run, succeed
from tests.pathfinding.test_files import MAP, SCEN

SMALL = ("--size", "3x4", "--agents", 1, "--density", 0.1, "--max_steps", 6)


@pytest.fixture
def run(tmp_path):
    """An untrained apex run."""
    config = {name: field.default for name, field in ApexSettings.model_fields.items()}
    config |= {"hidden_size": 8, "state_size": 8}
    torch.manual_seed(0)
    network = make_network(ApexSettings(**config))
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    write_description(tmp_path, Description("apex", config, Spaces((6, 9, 9), 5)))
    Checkpoints(tmp_path, keep=1).save(100, 0.0, {}, weights)
    return tmp_path


@pytest.fixture
def files(tmp_path):
    (tmp_path / "m.map").write_text(MAP)
    (tmp_path / "m.scen").write_text(SCEN)
    return "--map", tmp_path / "m.map", "--scen", tmp_path / "m.scen"


def test_eval_reports_what_python_scores(run):
    report = evaluate(run, *SMALL, "--seed", 3, "--baseline")
    instances = list(unseen_instances(200, 3, 4, 1, 0.1, seed=3))
    for found, policy in ((report, load_policy(run)), (report["baseline"], HeuristicPolicy(3))):
        expected = score(policy, instances, 6, seed=3)
        assert found["steps"] == expected.steps.tolist()
        assert found["success_rate"] == expected.success_rate
        assert found["mean_steps"] == expected.mean_steps
    assert report["success_rate"] < report["baseline"]["success_rate"]
    assert (report["size"], report["episodes"], report["contest"]) == ([3, 4], 200, "random")


def test_eval_on_files_takes_successive_rows(run, files):
    flags = (run, *files, "--agents", 1, "--baseline", "--max-steps", 20)
    assert evaluate(*flags)["baseline"]["steps"] == [8]
    assert evaluate(*flags, "--episodes", 4)["baseline"]["steps"] == [8, 3, 7, 3]
    assert "baseline: success rate 1.000, mean steps 8.0" in succeed("eval", *flags).stdout


def test_a_video_and_progress_leave_the_json_alone(run, monkeypatch):
    monkeypatch.setattr(_paths, "NOTICE_INTERVAL_S", 0)
    monkeypatch.setattr("kraal.load_policy", lambda *_, **__: HeuristicPolicy())
    result = succeed("eval", run, *SMALL, "--episodes", 2, "--json", "--video", run / "a.gif")
    assert "up to 2 of 2, step 1." in result.stderr
    with Image.open(run / "a.gif") as video:
        assert video.size == (4 * 48, 3 * 48)
        assert video.n_frames == 1 + json.loads(result.stdout)["steps"][0] + 8
        first = np.array(video.convert("RGB"))
        video.seek(video.n_frames - 1)
        assert (np.array(video.convert("RGB")) != first).any()


def test_bad_input_gets_one_line(run, files):
    assert "1 to 4 agents" in fail("eval", run, "--size", 3, "--agents", 5)
    assert "4096" in fail("eval", run, "--size", 5000)
    assert "m.scen, line 5" in fail("eval", run, *files, "--agents", 5, "--video", run / "a.gif")
    assert "absent cannot be read" in fail("eval", run, *files[:3], run / "absent", "--agents", 1)
    assert "End the name with .onnx" in fail("export", run, "--output", run / "a.gif")
    assert not [*run.glob("*.gif"), *run.glob("*.onnx")]
    edit_description(run, {"hidden_size": 16})
    assert "fits the weights" in fail("eval", run, *SMALL)


def test_flags_that_do_not_fit_are_refused(run, files):
    make_run(run / "games", "CartPole-v1")
    for words, message in [
        ((run, "--sample"), "--sample cannot be used with a run of apex"),
        ((run / "games", "--agents", 8, "--baseline"), "--agents, --baseline cannot be used"),
        ((run, *files), "together"),
        ((run, *files[:2], "--agents", 1), "together"),
        ((run, *files, "--agents", 1, "--size", 9), "--size cannot be used with a map from a file"),
        ((run, "--size", "4by5"), "30x50"),
    ]:
        result = kraal("eval", *words)
        assert result.exit_code == 2 and message in result.stderr


def test_a_loaded_policy_is_scored_on_arrays(run):
    instance = Instance(np.zeros((2, 6), np.float32), [(0, 0), (1, 5)], [(1, 5), (0, 0)])
    assert score(load_policy(run, best=True), instance, max_steps=4).steps.tolist() == [4]


def test_plot_shows_the_curriculum(run):
    rows = [{"sample_steps": n, "success_rate": n / 4, "levels_open": n} for n in (1, 3)]
    (run / METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))
    success, levels, *_ = plot(run).axes
    assert success.lines[0].get_ydata().tolist() == [0.25, 0.75]
    assert levels.lines[0].get_ydata().tolist() == [1, 3]
