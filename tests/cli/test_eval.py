import shutil
import statistics
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from kraal import load_policy
from kraal.policies import evaluation
from kraal.store.checkpoints import Checkpoints
from tests.cli import envs
from tests.cli.support import ROOT, always, edit_description, evaluate, fail, make_run, succeed


def test_long_games_count_as_much_as_short_ones(tmp_path):
    make_run(tmp_path, "CliUneven-v0")
    report = evaluate(tmp_path, "--episodes", 4)
    assert report["scores"] == report["steps"] == [1, 30, 1, 30]
    assert [report[key] for key in ("mean", "min", "median", "max")] == [15.5, 1, 15.5, 30]
    assert report["std"] == pytest.approx(statistics.stdev([1, 30, 1, 30]))
    assert "Mean score: 15.50 (standard deviation 15.28)" in succeed("eval", tmp_path).stdout


def test_scores_are_unclipped_and_span_all_lives(tmp_path):
    make_run(tmp_path, "tests.probes:Lives-v0", life_loss_ends=True, clip_rewards=True, lstm=True)
    report = evaluate(tmp_path, "--app", ROOT, "--episodes", 1)
    assert (report["scores"], report["steps"], report["std"]) == ([90], [30], None)


def test_an_endless_game_is_cut_short_and_says_so(tmp_path):
    make_run(tmp_path, "CliEndless-v0")
    report = evaluate(tmp_path, "--episodes", 2, "--max-steps", 7)
    assert (report["scores"], report["cut_short"]) == ([14, 14], 2)
    assert "10 of 10 had not ended after 7" in succeed("eval", tmp_path, "--max-steps", 7).stdout


def test_an_environment_that_hangs_is_reported(tmp_path, monkeypatch):
    def notice(text, file):
        if "does not answer" in text:
            envs.Stalls.released.set()

    monkeypatch.setattr(evaluation, "NOTICE_INTERVAL_S", 0.01)
    monkeypatch.setattr(evaluation, "print", notice, raising=False)
    envs.Stalls.released.set()
    make_run(tmp_path, "CliStalls-v0")
    envs.Stalls.released.clear()
    assert evaluate(tmp_path, "--episodes", 1)["scores"] == [1]


def test_a_seed_repeats_its_games(cartpole):
    first, again, other = (evaluate(cartpole, "--sample", "--seed", s)["scores"] for s in (1, 1, 2))
    assert first == again != other
    assert len(set(first)) > 1


def test_greedy_sampled_and_best(tmp_path):
    agent = make_run(tmp_path, "CliPaysAction-v0", always(1))
    assert evaluate(tmp_path)["mean"] == 20
    chance = 1 / (1 + np.exp(-1))
    sampled = evaluate(tmp_path, "--sample", "--episodes", 25)
    assert sampled["mean"] == pytest.approx(20 * chance, abs=1.5)

    worse = agent.get_weights() | {"policy_head.bias": np.float32([1, 0])}
    Checkpoints(tmp_path, keep=2).save(200, None, {}, worse)
    assert (evaluate(tmp_path)["mean"], evaluate(tmp_path, "--best")["mean"]) == (0, 20)


def test_continuous_actions_are_rescaled_once(sac_run):
    score = evaluate(sac_run, "--app", ROOT, "--episodes", 1)["mean"]
    assert score == pytest.approx(load_policy(sac_run)([1.0]).sum())
    assert len(set(evaluate(sac_run, "--app", ROOT, "--sample")["scores"])) == 10


def test_an_environments_module_is_imported_only_from_the_given_folder(tmp_path, monkeypatch):
    run, code, mark = tmp_path / "run", tmp_path / "code", tmp_path / "imported"
    make_run(run, "CartPole-v1")
    edit_description(run, {"env_name": "marking_env:CartPole-v1"})
    code.mkdir()
    (code / "marking_env.py").write_text(f"open({str(mark)!r}, 'w').close()")
    shutil.copy(code / "marking_env.py", run)
    monkeypatch.chdir(run)
    monkeypatch.syspath_prepend(run)

    load_policy(run)
    assert "--app" in fail("eval", run)
    assert f"marking_env is not in {tmp_path}" in fail("eval", run, "--app", tmp_path)
    assert not mark.exists()
    evaluate(run, "--app", code, "--episodes", 1)
    assert sys.modules.pop("marking_env").__file__ == str(code / "marking_env.py")


@pytest.mark.parametrize(
    ("env_name", "message"),
    [
        ("CartPole-v1", "the policy needs"),
        ("CartPol-v1", "Did you mean CartPole-v1?"),
        ("tests.probes:NanObs-v0", "NaN"),
    ],
)
def test_a_bad_environment_is_named(tmp_path, env_name, message):
    make_run(tmp_path, "CliUneven-v0")
    assert message in fail("eval", tmp_path, "--env-name", env_name)


def test_a_gif_shows_each_step_of_the_first_game(tmp_path):
    run = tmp_path / "100%d: a run"
    make_run(run, "CliPaysAction-v0")
    evaluate(run, "--video", run / "game.gif", "--episodes", 2)
    with Image.open(run / "game.gif") as gif:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    assert [(frame[0, :, 0] > 200).sum() for frame in frames] == list(range(1, 41, 2))
    assert not list(run.glob(".kraal*"))


def test_an_mp4_takes_odd_sides(tmp_path):
    make_run(tmp_path, "CliPaysAction-v0")
    evaluate(tmp_path, "--video", tmp_path / "game.MP4", "--episodes", 1, "--fps", 10)
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "game.MP4"))
    assert (about["size"], about["fps"], len(frames)) == ((42, 302), 10, 20)


def test_pong_records_small(pong_lstm, tmp_path):
    report = evaluate(
        pong_lstm[0], "--video", tmp_path / "pong.gif", "--episodes", 1, "--max-steps", 150
    )
    assert -4 <= report["mean"] <= -1
    with Image.open(tmp_path / "pong.gif") as gif:
        assert (gif.size, gif.n_frames) == ((160, 210), 150)
    assert (tmp_path / "pong.gif").stat().st_size < 400 * 150


def test_pygame_records_with_no_display(cartpole, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    evaluate(cartpole, "--video", cartpole / "game.gif", "--episodes", 1, "--max-steps", 3)
    with Image.open(cartpole / "game.gif") as gif:
        assert gif.size == (600, 400) and np.array(gif.convert("L")).std() > 0


@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_a_failed_recording_keeps_the_earlier_file(tmp_path):
    make_run(tmp_path, "CliUneven-v0")
    (tmp_path / "game.gif").write_text("earlier")
    assert "draws no picture" in fail("eval", tmp_path, "--video", tmp_path / "game.gif")
    assert (tmp_path / "game.gif").read_text() == "earlier"
