"""Training on Windows and macOS, and what a run promises there."""

import json
import os
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import kraal
from kraal._system import files
from kraal.errors import RunError
from kraal.store.folder import read_policy
from kraal.store.storage import write_atomically
from tests.systems.support import TINY, elsewhere, finish, on_windows, start

pytestmark = elsewhere

REPLAY = {"learning_starts": 64, "replay_size": 1000, "updates_per_step": 0.1}
APEX = {"actor_num": 1, "master_address": "local", "env_num": 16, "hidden_size": 16}
APEX |= {"sample_batch_actions": 200, "learning_starts": 200, "max_episode_steps": 10}


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("impala", "PongNoFrameskip-v4", TINY | {"learning_starts": 0}),
        ("sac", "Pendulum-v1", TINY | REPLAY),
        ("ppo", "pettingzoo.classic.tictactoe_v3:env", TINY),
        ("apex", None, APEX),
    ],
)
def test_each_recipe_trains(home, recipe, env, settings):
    result = kraal.train(recipe, env, total_steps=1000 if recipe == "apex" else 300, **settings)
    assert result.steps >= 300
    assert result.metrics[-1]["updates"] > 0


def test_a_run_is_evaluated_recorded_and_exported(home):
    def own_env():
        return gymnasium.make("CartPole-v1", render_mode="rgb_array")

    result = kraal.train("ppo", own_env, total_steps=512, eval_interval_steps=256, **TINY)
    assert "eval_mean_reward" in result.metrics[-1]
    assert kraal.evaluate(result, episodes=1, video=home / "игра.mp4").mean > 5
    assert result.policy.export(home / "政策.onnx") < 1e-3
    assert all((home / name).stat().st_size for name in ("игра.mp4", "政策.onnx"))


def test_ctrl_c_gives_a_checkpoint_from_which_a_run_resumes_exactly(home):
    source = """
        import ctypes, json, os, signal, sys, time
        import kraal

        def press_ctrl_c(progress):  # it goes to every process of this console
            if progress.metrics["sample_steps"] == 256:
                if sys.platform == "win32":
                    ctypes.windll.kernel32.GenerateConsoleCtrlEvent(0, 0)
                else:
                    os.killpg(0, signal.SIGINT)
                time.sleep(100)  # the run has to cut this short

        try:
            kraal.train("dqn", callbacks=press_ctrl_c, **json.loads(sys.argv[1]))
        except KeyboardInterrupt:
            pass
    """
    settings = TINY | REPLAY | {"env_name": "CartPole-v1", "deterministic": True}
    settings |= {"total_steps": 640, "log_metrics_interval_steps": 64}
    script = start(home, source, json.dumps(settings | {"run_dir": str(home / "cut")}))
    kraal.train("dqn", run_dir="whole", **settings)
    output = finish(script)
    assert "SIGINT was received" in output and "replaced" not in output
    assert (home / "cut" / "checkpoints" / f"step-{256:012}.safetensors").exists()
    kraal.train(resume="cut")
    np.testing.assert_equal(read_policy(home / "cut"), read_policy(home / "whole"))


def test_a_sweep_with_a_tracker(home, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    settings = TINY | {"total_steps": 128, "tracker": "wandb"}
    kraal.sweep("ppo", "CartPole-v1", grid={"lr": [1e-3]}, seeds=1, sweep_dir="sweep", **settings)
    (trial,) = (home / "sweep").glob("*seed=0")
    assert json.loads((trial / "trial.json").read_text())["state"] == "finished"
    assert json.loads((trial / "wandb.json").read_text())["steps"] == 128


def test_a_notebook(home):
    import nbformat
    from nbclient import NotebookClient

    source = """
import kraal
@kraal.remote_class
class Doubler:
    def double(self, x): return 2 * x
assert Doubler().double(2) == 4
print(kraal.train("ppo", "CartPole-v1", total_steps=1024).steps)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    NotebookClient(notebook, kernel_name="python3", timeout=120).execute(cwd=home)
    assert "".join(each.get("text", "") for each in notebook.cells[0].outputs).split()[-1] == "1024"


@pytest.mark.skipif("KRAAL_MOVED_RUN" not in os.environ, reason="make check-windows gives it one")
def test_a_run_from_linux_goes_on(home):
    result = kraal.train(resume=os.environ["KRAAL_MOVED_RUN"], total_steps=256)
    assert result.metrics[0]["sample_steps"] <= 128 and result.steps >= 256
    assert result.metrics[-1]["replay_rows"] > 256


def test_a_save_waits_for_a_reader_and_is_whole_or_absent(home, monkeypatch):
    path = home / "policy"
    path.write_text("old")
    with path.open() as reader:
        if sys.platform == "win32":
            monkeypatch.setattr(files, "IN_USE_S", 0.1)
            with pytest.raises(PermissionError):
                write_atomically(path, lambda partial: partial.write_text("new"))
            assert path.read_text() == "old"
            monkeypatch.setattr(files, "IN_USE_S", 20)
        threading.Timer(0.3, reader.close).start()
        write_atomically(path, lambda partial: partial.write_text("new"))
    assert path.read_text() == "new" and list(home.iterdir()) == [path]


@on_windows
def test_a_path_that_would_grow_too_long_is_refused_at_once(home, monkeypatch):
    monkeypatch.setattr(files, "longest_path", lambda: 259)
    with pytest.raises(RunError, match="LongPathsEnabled"):
        kraal.train("ppo", "CartPole-v1", run_dir=Path("x" * 200), **TINY)
    assert not list(home.iterdir())
