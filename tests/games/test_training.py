"""Self-play and several policies, from training to matches."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import kraal
from kraal.cli import main
from kraal.learning.ratings import elo_rating, wilson_interval
from kraal.recipes.games import league
from kraal.store.folder import read_policy
from tests.cluster.support import ROOT, loopback_cluster
from tests.games import games
from tests.games.games import Nim, Unlike, perfect_nim
from tests.inline import inline_engine

SMALL = {"env_num": 8, "sample_batch_steps": 16, "train_batch_size": 128, "hidden_size": 32}


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    with inline_engine():
        return kraal.train(
            "ppo",
            "tests.games.games:Nim",
            run_dir=tmp_path_factory.mktemp("nim"),
            total_steps=12_000,
            actor_num=1,
            lr=5e-3,
            magnet_interval_steps=1_000,
            opponents=["random", "tests.games.games:perfect_nim"],
            deterministic=True,
            master_address="local",
            **SMALL,
        )


def test_self_play_learns_to_win_whenever_that_is_possible(nim):
    scores = kraal.evaluate(nim, episodes=20, opponent=perfect_nim)
    assert scores.by_seat() == {"player_0": [10, 0, 0], "player_1": [0, 0, 10]}
    assert scores.interval[0] < 0 < scores.interval[1]
    obs = {"observation": 5, "action_mask": np.int8([1, 1])}
    assert nim.policy.act(obs, {}, agent="player_1") == 2


def test_its_score_and_rating_come_from_games_against_others(nim):
    last = nim.metrics[-1]
    assert last["win_rate_random"] > 0.7
    assert last["win_rate_perfect_nim_as_player_1"] == 0
    won = [
        last[f"win_rate_{name}"] - last[f"loss_rate_{name}"] for name in ("random", "perfect_nim")
    ]
    assert nim.score == pytest.approx(np.mean(won))
    assert last["rating"] > 100
    assert last["snapshots"] >= 1


@pytest.mark.parametrize("recipe", ["ppo", "impala"])
def test_the_discount_suits_games_that_time_out(recipe, tmp_path):
    settings = SMALL | {"actor_num": 1, "master_address": "local", "total_steps": 1000}
    with inline_engine():
        result = kraal.train(recipe, games.TwentyRounds, run_dir=tmp_path, **settings)
    assert result.metrics[-1]["gamma"] == pytest.approx(1 - 1 / 20)


def test_the_command_plays_matches_records_one_and_exports(nim, tmp_path):
    flags = ["--env-name", "tests.games.games:Nim", "--opponent", str(nim.folder), "--best"]
    flags += ["--video", str(tmp_path / "game.gif")]
    printed = CliRunner().invoke(main, ["eval", str(nim.folder), *flags], catch_exceptions=False)
    assert "As player_0: 5 won, 0 drawn, 0 lost" in printed.output
    assert (tmp_path / "game.gif").stat().st_size
    report = CliRunner().invoke(main, ["eval", str(nim.folder), *flags[:2], "--json"]).stdout
    assert json.loads(report)["wins"] >= 7


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala"])
def test_simultaneous_moves_approach_the_mixed_equilibrium(train, recipe):
    settings = SMALL | {"env_num": 32, "sample_batch_steps": 4, "lr": 3e-3, "deterministic": True}
    settings |= {"magnet_weight": 0.4, "magnet_interval_steps": 10_000, "lr_decay_steps": 30_000}
    policy = train(recipe, games.Lopsided, total_steps=30_000, **settings).policy
    chances = np.exp(policy.outputs(np.eye(2))["logits"])
    chances /= chances.sum(1, keepdims=True)
    best_answers = (games.Lopsided.payoffs @ chances.T).max(0)
    assert best_answers.mean() < 0.25  # they win 0.33 from uniform play, and more from a cycle


@pytest.mark.parametrize("recipe", ["ppo", pytest.param("impala", marks=pytest.mark.slow)])
def test_sides_with_unlike_spaces_each_learn_and_have_their_own_figures(train, recipe):
    result = train(
        recipe, Unlike, total_steps=5_000, critic_state=True, eval_interval_steps=5_000, **SMALL
    )
    last, policy = result.metrics[-1], kraal.load_policy(result.folder)
    assert last["eval_mean_reward_pointer"] == 10
    assert last["eval_mean_reward_steerer"] > -0.25
    assert last["mean_episode_rewards_pointer"] > 8 > last["mean_episode_rewards_steerer"]
    assert last["updates_steerer"] > last["updates_pointer"]
    actions = policy.act({"pointer": 1, "steerer_1": np.ones(3, np.float32)})
    assert actions == {"pointer": 1, "steerer_1": pytest.approx(1, abs=0.3)}


@pytest.mark.slow
def test_each_policy_is_exported(train, tmp_path):
    policy = train("ppo", Unlike, total_steps=1, critic_state=True, **SMALL).policy
    assert policy.export(tmp_path / "team.onnx") < 1e-4
    assert {path.name for path in tmp_path.glob("*.onnx")} == {
        "team-pointer.onnx",
        "team-steerer.onnx",
    }


@pytest.mark.slow
def test_one_side_trains_against_a_given_other(train, nim):
    def timid(obs):
        return 1

    sides = {"policies": {"first": "player_0", "second": "player_1"}, **SMALL}
    result = train("ppo", Nim, frozen={"first": timid}, total_steps=3_000, **sides)
    assert kraal.evaluate(result).by_policy == {"second": 1}
    assert list(result.policy.policies) == ["second"]
    against_run = train("ppo", Nim, frozen={"first": nim.folder}, total_steps=300, **sides)
    assert against_run.score < -0.5
    still = train("ppo", Nim, frozen=["second"], total_steps=600, **sides)
    assert "updates_second" not in still.metrics[-1]
    assert set(still.policy.policies) == {"first", "second"}


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala"])
def test_each_player_has_a_memory_of_its_own(train, recipe):
    result = train(recipe, games.RecallInTurns, core="lstm", total_steps=10_000, **SMALL)
    assert kraal.evaluate(result, episodes=20).mean == 2


def stop_past(steps):
    def fail(progress):
        if progress.steps > steps:
            raise ZeroDivisionError

    return fail


EXACT = SMALL | {"deterministic": True, "actor_num": 2, "env_num": 4, "total_steps": 3_500}
EXACT |= {"magnet_interval_steps": 700}


@pytest.fixture
def quick_league(monkeypatch):
    monkeypatch.setattr(league, "LEAST_INTERVAL", 200)
    monkeypatch.setattr(league, "LEAST_GAMES", 4)
    monkeypatch.setattr(league, "MOST_SNAPSHOTS", 4)


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "core"), [("ppo", None), ("impala", "gru")])
def test_a_self_play_run_that_is_cut_off_ends_with_the_same_weights(
    train, quick_league, recipe, core
):
    whole = train(recipe, Nim, core=core, **EXACT)
    broken = whole.folder.parent / "broken"
    with pytest.raises(ZeroDivisionError):
        train(recipe, Nim, core=core, **EXACT, callbacks=stop_past(2_100), run_dir=broken)
    resumed = train(resume=broken, env=Nim)
    np.testing.assert_equal(read_policy(broken), read_policy(whole.folder))
    assert resumed.metrics[-1]["rating"] == whole.metrics[-1]["rating"]
    assert whole.metrics[-1]["snapshots"] == 4


KILLED = """
import os, sys
import kraal
from tests.games.test_training import KILLED_RUN

def kill(progress):
    if progress.steps > 9_000:
        os.kill(os.getpid(), 9)

kraal.train("ppo", **KILLED_RUN, run_dir=sys.argv[1], callbacks=kill, checkpoint_interval_s=0.2)
"""
KILLED_RUN = EXACT | {"env": Nim, "total_steps": 11_000, "master_address": "local", "lr": 1e-3}


@pytest.mark.slow
def test_a_self_play_run_that_is_killed_ends_with_the_same_weights(train, tmp_path):
    killed = subprocess.run([sys.executable, "-c", KILLED, tmp_path / "killed"], cwd=ROOT)
    assert killed.returncode == -9
    resumed, whole = train(resume=tmp_path / "killed", env=Nim), train("ppo", **KILLED_RUN)
    np.testing.assert_equal(read_policy(resumed.folder), read_policy(whole.folder))
    assert whole.metrics[-1]["snapshots"]


@pytest.mark.slow
def test_both_engines_give_the_same_weights(train, quick_league, monkeypatch):
    here = train("ppo", Nim, **EXACT, opponents=perfect_nim)
    with loopback_cluster() as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        there = train(
            "ppo", Nim, real=True, **EXACT, opponents=perfect_nim, master_address=cluster.address
        )
    np.testing.assert_equal(read_policy(there.folder), read_policy(here.folder))


def test_ratings_and_intervals_follow_their_formulas():
    assert elo_rating(np.full(11_000, 50.0), np.arange(11_000) >= 1_000) == pytest.approx(
        450, abs=1
    )
    assert 600 < elo_rating(np.zeros(20), np.ones(20)) < 700
    assert wilson_interval(0.8, 10) == pytest.approx((0.490, 0.943), abs=1e-3)
