import json
from pathlib import Path

import numpy as np
from PIL import Image

from kraal.envs import Spaces
from kraal.training import plot
from kraal.training.folder import METRICS, Description, write_description
from tests.cli.support import fail, succeed


def write_run(folder, scores, **config):
    """`scores` is by step, at 10 steps a second."""
    folder.mkdir()
    description = Description("ppo", {"env_name": "Task-v0", "lr": 1} | config, Spaces((1,), 2))
    write_description(folder, description)
    rows = (
        {"sample_steps": steps, "elapsed_time_s": steps / 10, "mean_episode_rewards": score}
        | {"steps_per_second": 10, "policy_lag": None}
        for steps, score in scores.items()
    )
    (folder / METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_seeds_share_a_mean_over_the_steps_that_all_have(tmp_path):
    folders = [
        write_run(tmp_path / "a", {5: None, 10: 0, 30: 20}, seed=0),
        write_run(tmp_path / "other", {10: 7, 20: 8}, seed=0, lr=2),
        write_run(tmp_path / "b", {10: 10, 20: 30, 40: 70}, seed=1),
    ]
    figure = plot.draw(plot.read_groups([*folders, folders[0]]))
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "ppo on Task-v0, lr=1 (mean and range of 2 runs)",
        "ppo on Task-v0, lr=2",
    ]
    by_steps, by_time, speed, lag = figure.axes
    _, longer, mean, other = (line.get_xydata().tolist() for line in by_steps.lines)
    assert mean == [[10, 5], [20, 20], [30, 35]]
    assert (longer[-1], other) == ([40, 70], [[10, 7], [20, 8]])
    band = {tuple(point) for point in by_steps.collections[0].get_paths()[0].vertices}
    assert band == {(10, 0), (10, 10), (20, 10), (20, 30), (30, 20), (30, 50)}
    assert by_time.lines[2].get_xydata().tolist() == [[1, 5], [2, 20], [3, 35]]
    assert set(speed.lines[2].get_ydata()) == {10}
    assert lag.texts[0].get_text() == "Nothing recorded"


def test_a_killed_run_with_one_row_is_drawn(tmp_path):
    run = write_run(tmp_path / "run", {10: 3})
    with (run / METRICS).open("a") as file:
        file.write('{"sample_steps": 20, "mean_epi')
    succeed("plot", run)
    with Image.open(run / "plot.png") as picture:
        panel = np.array(picture.convert("RGB"))[60 : picture.height // 2, : picture.width // 2]
    assert (panel == (31, 119, 180)).all(axis=2).any()  # the first colour of the cycle


def test_seeds_with_no_steps_in_common_are_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = write_run(Path("a"), {1: 1}, seed=0), write_run(Path("b"), {2: 2}, seed=1)
    succeed("plot", first, second, "-o", "both.svg")
    assert "2 runs" in Path("both.svg").read_text()


def test_a_run_with_no_metrics_is_named(tmp_path):
    assert "early has no metrics" in fail("plot", write_run(tmp_path / "early", {}))
