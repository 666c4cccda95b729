"""A stop is noticed, and a checkpoint follows, whatever hangs."""

import importlib
import os
import signal
import sys
import time

import pytest

import kraal
from kraal import training
from kraal.collect import pool, stop
from kraal.store.folder import read_policy
from tests.inline import at_call
from tests.training import counting, inline
from tests.training.support import saved_steps

ENDLESS = {"total_steps": 10**9, "target_reward": 1e9, "actor_timeout_s": 1e9}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(stop, "GRACE_S", 0.2)
    monkeypatch.setattr(pool, "HASTY_CLOSE_S", 0.1)


@pytest.fixture
def engine():
    with inline.quickly() as engine:
        yield engine


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def hang(*arguments):
    terminate()
    time.sleep(1e6)


@pytest.mark.parametrize(
    ("recipe", "method", "exact"),
    [
        ("impala", "sample", False),
        ("impala", "get_state", True),
        ("ppo", "join", False),
        ("ppo", "play", False),
        ("ppo", "get_state", True),
        ("sac", "sample", False),
        ("dqn", "sample", True),
        ("sac", "set_weights", True),
        ("apex", "rollout", False),
        ("apex", "add", False),
        ("apex", "exchange", False),
    ],
)
def test_every_wait_for_an_actor_sees_a_stop(engine, monkeypatch, tmp_path, recipe, method, exact):
    def hang_and_stop(actor):
        actor.hang()
        terminate()

    engine.before_call = at_call(1 if method == "join" else 3, method, hang_and_stop)
    monkeypatch.setattr(stop, "GRACE_S", 1e6)  # the wait itself must notice
    assert inline.command(recipe, run_dir=tmp_path, deterministic=exact, **ENDLESS) == 143
    before = saved_steps(tmp_path)
    assert read_policy(tmp_path)

    assert inline.command(recipe, resume=tmp_path, total_steps=before + 8) == 0
    assert saved_steps(tmp_path) > before


def test_an_update_that_hangs_is_cut_short(engine, tmp_path):
    assert counting.train(tmp_path, hang, **ENDLESS).stopped_by == signal.SIGTERM
    assert saved_steps(tmp_path) == 8


def test_an_import_is_never_cut_short(engine, monkeypatch, tmp_path):
    def import_and_hang(*arguments):
        terminate()
        importlib.import_module("slow_to_import")
        time.sleep(1e6)

    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(0.4)")
    monkeypatch.syspath_prepend(tmp_path)
    assert counting.train(tmp_path / "run", import_and_hang, **ENDLESS).steps == 8
    assert sys.modules.pop("slow_to_import")


def test_a_deterministic_run_finishes_its_update(engine, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("kraal.recipes.ppo.learner.PpoLearner.train_on", slow_update)
    assert inline.command("ppo", run_dir=tmp_path, deterministic=True, **ENDLESS) == 143
    assert saved_steps(tmp_path) == 8
    assert "Still stopping" in "".join(capsys.readouterr())


def slow_update(learner, batch):
    terminate()
    time.sleep(0.4)


def test_a_callback_that_hangs_is_cut_short(engine, tmp_path):
    with pytest.raises(kraal.RunError, match="SIGTERM"):
        kraal.train("ppo", run_dir=tmp_path, callbacks=[hang], **inline.TINY["ppo"])
    assert saved_steps(tmp_path) == 8


def test_an_evaluation_that_hangs_is_left_behind(engine, monkeypatch, tmp_path):
    monkeypatch.setattr("kraal.policies.evaluation.Evaluation.stepwise", hang)
    assert inline.command("ppo", run_dir=tmp_path, eval_interval_steps=16, **ENDLESS) == 143
    assert saved_steps(tmp_path) == 16


def test_a_start_that_hangs_leaves_no_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(counting, "Learner", hang)
    assert training.main(counting.recipe(), [f"--run_dir={tmp_path}/a/run"]) == 143
    assert not any(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
