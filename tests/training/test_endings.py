"""Evaluation during a run, odd figures, and what each kind of end leaves behind."""

import os
import signal
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import kraal
from kraal.algorithms import Ppo
from kraal.collect import stop
from kraal.errors import StoppedError
from kraal.policies import evaluation
from kraal.store.checkpoints import Checkpoints, Rank
from kraal.store.folder import read_ending
from kraal.store.history import History, history_so_far, read_history
from tests.cluster.support import loopback_cluster
from tests.inline import at_call
from tests.training import counting, inline
from tests.training.support import saved_steps

TINY = {key: value for key, value in inline.TINY["ppo"].items() if key != "env_name"}
EVALUATED = TINY | {"eval_interval_steps": 16, "eval_episodes": 2}


class Dice(gymnasium.Env):
    """A step pays a random amount, so a score tells which games were played."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), self.np_random.random(), False, False, {"odd": np.inf}


class Fragile(Dice):
    """It uses signals, and its first evaluation crashes."""

    def __init__(self, folder, env_index=0):
        signal.signal(signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
        if env_index == 3 and not Path(folder, "crashed").exists():
            Path(folder, "crashed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr(stop, "GRACE_S", 0.2)
    with inline.quickly() as engine:
        yield engine


def evaluated_steps(folder):
    return [row["sample_steps"] for row in read_history(folder) if "eval_mean_reward" in row]


def hang_and_stop(actor):
    actor.hang()
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
def test_an_evaluation_may_use_signals_and_crash(tmp_path):
    kwargs = {"folder": str(tmp_path)}
    result = kraal.train("ppo", Fragile, env_kwargs=kwargs, run_dir=tmp_path / "run", **EVALUATED)
    assert (tmp_path / "crashed").exists() and evaluated_steps(result.folder) == [16, 24]


@pytest.mark.slow
def test_an_evaluation_needs_no_slot_of_a_cluster(tmp_path, monkeypatch):
    with loopback_cluster(cpus=1, encrypted=False) as cluster:
        for name, value in cluster.variables.items():
            monkeypatch.setenv(name, value)
        settings = EVALUATED | {"master_address": cluster.address, "run_dir": tmp_path}
        kraal.train("ppo", "CartPole-v1", **settings)
    assert evaluated_steps(tmp_path) == [16, 24]


def test_an_evaluation_that_hangs_is_made_again_on_the_same_games(engine, tmp_path):
    engine.before_call = at_call(2, "play_on", lambda actor: actor.hang())
    result = kraal.train("ppo", Dice, run_dir=tmp_path, actor_timeout_s=0.2, **EVALUATED)
    first, last = (row["eval_mean_reward"] for row in result.metrics[1:])
    assert first == last != kraal.evaluate(result, episodes=2).mean
    assert read_ending(tmp_path) == {"reason": result.reason, "finished": True}


@pytest.mark.parametrize(("call", "total"), [(1, 24), (2, 24), (2, 32)])
def test_an_interrupted_evaluation_is_made_on_resuming(engine, tmp_path, call, total):
    engine.before_call = at_call(call, "play_on", hang_and_stop)
    with pytest.raises(StoppedError):
        kraal.train("ppo", Dice, run_dir=tmp_path, **EVALUATED)
    assert not read_ending(tmp_path)["finished"] and len(evaluated_steps(tmp_path)) == call - 1
    kraal.train(env=Dice, resume=tmp_path, total_steps=total)
    assert evaluated_steps(tmp_path) == list(range(16, total + 1, 8))
    assert read_ending(tmp_path)["finished"]


@pytest.mark.parametrize("where", ["setting", "wrapper"])
def test_an_evaluation_plays_up_to_the_time_limit(engine, monkeypatch, tmp_path, where):
    def limited():
        return gymnasium.wrappers.TimeLimit(Dice(), 5)

    monkeypatch.setattr(evaluation, "MAX_STEPS", 3)
    env, limit = (Dice, 5) if where == "setting" else (limited, None)
    result = kraal.train("ppo", env, run_dir=tmp_path, **EVALUATED | {"max_episode_steps": limit})
    assert result.metrics[-1]["eval_mean_steps"] == 5 and "eval_cut_short" not in result.metrics[-1]


def test_a_resume_without_evaluations_can_still_find_a_better_policy(tmp_path):
    def offered(checkpoints, rank, training=None):
        taken = []
        checkpoints.offer(1, rank, lambda: taken.append(rank) or {"w": np.ones(1)}, training)
        return bool(taken)

    first, second = Checkpoints(tmp_path, 2), Checkpoints(tmp_path, 2)
    assert offered(first, Rank(2, 9.0), Rank(1, 5.0))
    first.write_best()
    second.load("ppo")
    second.rank_by_training()
    assert not offered(second, Rank(1, 4.0)) and offered(second, Rank(1, 6.0))


def test_an_epsilon_without_effect_is_refused(engine, tmp_path):
    result = kraal.train("sac", run_dir=tmp_path, **inline.TINY["sac"] | {"total_steps": 8})
    with pytest.raises(kraal.RunError, match="no effect"):
        kraal.evaluate(result, epsilon=0.1)


def test_odd_figures_end_no_run_and_overwrite_nothing(engine, tmp_path):
    class Odd(Ppo):
        def loss(self, batch):
            loss, figures = super().loss(batch)
            odd = {"my_loss": loss * np.nan, "many": torch.ones(3), 7: "seven", "self": 1j}
            return loss, figures | odd | {"sample_steps": -1, "lr": 5, "one": torch.ones(1, 1)}

    def callback(progress):
        progress.record(episodes=-1, huge=10**400, big=1e300, rows=np.ones(2), **{"\ud800": 1})
        progress.metrics["mean_episode_rewards"] = progress.metrics["direct"] = np.float32(-1)

    settings = TINY | {"algorithm": Odd, "info_metrics": ["odd"], "callbacks": callback}
    row = kraal.train("ppo", Dice, run_dir=tmp_path, **settings).metrics[-1]
    assert (row["sample_steps"], row["episodes"], row["one"], row["direct"]) == (24, 4, 1, -1)
    assert row["mean_episode_rewards"] > 0 and row["lr"] < row["own_lr"] == 5
    assert row["own_sample_steps"] == row["own_episodes"] == row["own_mean_episode_rewards"] == -1
    assert [row[key] for key in ("my_loss", "many", "7", "self", "huge", "rows")] == [None] * 6


@pytest.mark.parametrize("error", [KeyError, SystemExit, FloatingPointError, KeyboardInterrupt])
def test_any_exception_in_the_learner_leaves_a_checkpoint(engine, tmp_path, error):
    def fail(learner, sample):
        if learner.count == 3:
            raise error

    with pytest.raises(error):
        counting.train(tmp_path, fail)
    assert saved_steps(tmp_path) == 24
    assert read_ending(tmp_path) == {"reason": f"{error.__name__} was raised", "finished": False}


def test_a_learner_that_is_no_longer_sound_is_not_saved(engine, tmp_path):
    def fail(learner, sample):
        learner.get_state = lambda: {"critics": [np.array([1, np.nan])]}
        raise KeyError

    with pytest.raises(KeyError):
        counting.train(tmp_path, fail)
    assert not list(tmp_path.glob("checkpoints/step-*"))


def test_a_callback_that_hangs_on_the_last_line_is_cut_short(engine, tmp_path):
    def hang(progress):
        if progress.last:
            signal.raise_signal(signal.SIGTERM)
            time.sleep(1e6)

    with pytest.raises(StoppedError):
        kraal.train("ppo", Dice, run_dir=tmp_path, callbacks=hang, **TINY)
    assert saved_steps(tmp_path) == read_history(tmp_path)[-1]["sample_steps"] == 24


def test_users_text_in_the_log_stays_text(engine, tmp_path, capsys):
    reason = "[/red]\x1b]0;title\x07\r\nforged"
    kraal.train("ppo", Dice, run_dir=tmp_path / "\x1bc", callbacks=lambda p: p.stop(reason), **TINY)
    output = capsys.readouterr().out
    assert "\x1b" not in output and r"[/red]\x1b]0;title\x07\r\nforged" in output
    assert str(kraal.RunError("a\x1bc\nb")) == "a\\x1bc\nb"


def test_a_long_history_is_not_loaded_to_resume_or_to_end(tmp_path):
    path, padding = tmp_path / "metrics.jsonl", " " * 1000
    path.write_text("".join(f'{{"sample_steps": {steps}{padding}}}\n' for steps in range(10_000)))
    os.link(path, tmp_path / "backup")
    tracemalloc.start()
    with closing(History(tmp_path, 9_000)) as history:
        assert history.last_steps == 9_000
        read = history_so_far(tmp_path, 9_000)
        history.append({"sample_steps": 9_001})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000 and len(read()) == 9_001
    assert (tmp_path / "backup").read_text().count("\n") == 10_000
