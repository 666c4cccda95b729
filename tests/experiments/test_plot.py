from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import kraal
from kraal.store.folder import METRICS
from tests.cli.support import fail, succeed
from tests.experiments.support import write_run, write_seeds


def test_seeds_share_a_line_and_a_band_over_the_steps_that_all_have(tmp_path):
    folders = [
        write_run(tmp_path / "a", {5: None, 10: 0, 30: 20}, seed=0),
        write_run(tmp_path / "other", {10: 7, 20: 8}, seed=0, lr=2),
        write_run(tmp_path / "b", {10: 10, 20: 30, 40: 70}, seed=1),
    ]
    figure = kraal.plot([*folders, folders[0]])
    assert [text.get_text() for text in figure.legends[0].texts] == ["lr=1 (2 runs)", "lr=2"]
    by_steps, loss = figure.axes
    _, longer, mean, other = (line.get_xydata().tolist() for line in by_steps.lines)
    assert mean == [[10, 5], [20, 20], [30, 35]]
    assert (longer[-1], other) == ([40, 70], [[10, 7], [20, 8]])
    band = {tuple(point) for point in by_steps.collections[0].get_paths()[0].vertices}
    assert band == {(10, 0), (10, 10), (20, 10), (20, 30), (30, 20), (30, 50)}
    assert loss.lines[2].get_ydata().tolist() == [-5, -20, -35]
    by_time, lag = kraal.plot(
        folders, metric=["mean_episode_rewards", "policy_lag"], against="time"
    ).axes
    assert by_time.lines[2].get_xydata().tolist() == [[1, 5], [2, 20], [3, 35]]
    assert lag.texts[0].get_text() == "Nothing recorded"


def test_the_scores_are_large_and_the_losses_follow(tmp_path):
    run = write_run(tmp_path / "run", {10: 1})
    with (run / METRICS).open("a") as file:
        file.write('{"sample_steps": 20, "eval_mean_reward": 2, "vf_loss": 1, "own_loss": 1}\n')
    figure = kraal.plot(run)
    figure.draw_without_rendering()
    titles = [axes.get_ylabel() for axes in figure.axes]
    assert titles == ["Score", "Evaluation score", "loss", "vf_loss", "own_loss"]
    areas = [axes.bbox.width * axes.bbox.height for axes in figure.axes]
    assert min(areas[:2]) > 2 * max(areas[2:])


def test_a_long_run_is_drawn_with_few_points_and_all_its_peaks(tmp_path):
    scores = dict.fromkeys(range(1, 20_001), 0) | {777: 9, 15_001: -9}
    (axes,) = kraal.plot(write_run(tmp_path / "run", scores), metric="mean_episode_rewards").axes
    points = axes.lines[0].get_xydata().tolist()
    assert len(points) <= 4002
    assert all(point in points for point in ([1, 0], [777, 9], [15_001, -9], [20_000, 0]))


def test_a_metric_gets_a_panel_and_a_misspelt_one_a_suggestion(tmp_path):
    run = write_run(tmp_path / "run", {10: 1, 20: 3})
    (axes,) = kraal.plot(run, metric="loss", against="time").axes
    assert axes.lines[0].get_xydata().tolist() == [[1, -1], [2, -3]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Seconds", "loss")
    assert "Did you mean loss?" in fail("plot", run, "--metric", "los")


def test_a_long_legend_is_whole_and_off_the_curves(tmp_path):
    for i in range(14):
        write_run(tmp_path / str(i), {10: 0, 20: i}, encoder=f"{'networks.' * 9}big:Net{i}")
    figure = kraal.plot(tmp_path, metric="loss")
    figure.draw_without_rendering()
    legend, axes = figure.legends[0].get_window_extent(), figure.axes[0].get_window_extent()
    assert not legend.overlaps(axes)
    assert all(figure.bbox.contains(*corner) for corner in legend.corners())
    assert axes.height > 2.5 * figure.dpi


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF")])
def test_the_suffix_chooses_the_format(tmp_path, name, start):
    write_seeds(tmp_path, [1, 2])
    succeed("plot", tmp_path, "--metric", "loss", "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_a_label_stays_text(tmp_path):
    texts = [r"$\nothing{$", "<b>&_x"]
    for i, text in enumerate(texts):
        write_run(tmp_path / str(i), 1, env_kwargs={"a": text})
    kraal.plot(tmp_path, tmp_path / "plot.svg", metric="loss")
    shown = set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert {f"env_kwargs.a={text}" for text in texts} <= shown


def test_a_killed_run_with_one_row_is_drawn(tmp_path):
    run = write_run(tmp_path / "run", {10: 3})
    with (run / METRICS).open("a") as file:
        file.write('{"sample_steps": 20, "mean_epi')
    succeed("plot", run)
    with Image.open(run / "plot.png") as picture:
        panel = np.array(picture.convert("RGB"))[60 : picture.height // 2]
    assert (panel == (31, 119, 180)).all(axis=2).any()  # the first colour of the cycle


def test_seeds_with_no_steps_in_common_are_drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = write_run(Path("a"), {1: 1}, seed=0), write_run(Path("b"), {2: 2}, seed=1)
    succeed("plot", first, second, "--metric", "loss", "-o", "both.svg")
    assert "2 runs" in Path("both.svg").read_text()


def test_a_run_with_no_metrics_is_named(tmp_path):
    early, good = write_run(tmp_path / "early", {}), write_run(tmp_path / "good", 1)
    assert "early has no metrics" in fail("plot", early)
    done = succeed("plot", early, good, "--metric", "loss", "-o", tmp_path / "a.svg")
    assert "early has no metrics" in done.stderr


def test_a_run_that_has_just_begun_does_not_cut_the_line_short(tmp_path):
    write_seeds(tmp_path, [{10: 0, 90: 4}, {10: 2, 90: 8}, {10: 50}], total_steps=90)
    figure = kraal.plot(tmp_path, metric="mean_episode_rewards")
    assert figure.axes[0].lines[-1].get_xydata().tolist() == [[10, 1], [90, 6]]
    assert "(2 runs, and 1 unfinished)" in figure.legends[0].texts[0].get_text()


def test_of_a_crowd_all_are_drawn_and_the_best_are_named(tmp_path):
    for i in range(45):
        write_run(tmp_path / str(i), i, lr=i)
    figure = kraal.plot(tmp_path, metric="loss")
    *best, rest = (text.get_text() for text in figure.legends[0].texts)
    assert best == [f"lr={i}" for i in range(44, 34, -1)]
    assert (rest, len(figure.axes[0].lines)) == ("35 settings that scored less", 45)
