"""Sweeps whose trials are real processes."""

import json
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium
import psutil
import pytest
import torch

import kraal
from kraal.algorithms import Ppo
from kraal.experiments.runs import read_trial
from kraal.recipes import find_recipe
from kraal.store.folder import read_description
from kraal.store.history import read_history
from kraal.training.resolve import resolve
from tests.cli.support import succeed
from tests.cluster.support import gone, read_each, wait_until
from tests.experiments import support
from tests.inline import inline_engine
from tests.training.support import flags, saved_steps, while_running

TINY = support.TINY | {"total_steps": 640}
HELD = """
import os, time, gymnasium

class Held(gymnasium.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        while self.steps > 80 and os.path.exists("hold"):
            time.sleep(0.05)
        return self.env.step(action)
"""


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_sweep_is_killed_half_way_continued_and_compared(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "held.py").write_text(HELD)
    words = ["sweep", "ppo", "--seeds", "3", "--grid", "gamma=0.9,0.99", "--sweep_dir", "out"]
    words += flags(**TINY, wrappers="held:Held", checkpoint_interval_s=0.001)
    out, log = tmp_path / "out", tmp_path / "log"
    broken = out / "gamma=0.99,seed=1"  # the fourth
    with monkeypatch.context() as patch, inline_engine():  # the first two, the quick way
        support.train_trials_inline(patch.setattr)
        succeed(*words, "--seeds", 1)
    command = [sys.executable, "-m", "kraal", *words, "--parallel", "1"]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            for name in ("gamma=0.9,seed=1", broken.name):
                while_running(process, log, (out / name).exists)
            (tmp_path / "hold").touch()
            while_running(process, log, lambda: saved_steps(broken))
        finally:
            family = [sweep := psutil.Process(process.pid), *sweep.children(recursive=True)]
            read_each(family, psutil.Process.suspend)  # so that none sees the others go, and saves
            read_each(family, psutil.Process.kill)
    wait_until(lambda: all(gone(each.pid) for each in family))
    (tmp_path / "hold").unlink()
    cut_at, half = saved_steps(broken), kraal.compare(out)
    assert (sum(row["runs"] for row in half), list(half.skipped)) == (3, [broken])
    finished = {path: files(path) for path in out.glob("gamma*") if path != broken}

    shown = succeed(*words, "--parallel", 2).stdout

    assert {path: files(path) for path in finished} == finished
    assert 0 < cut_at < 640
    assert f"from step {cut_at}." in (broken / "trial.log").read_text()
    assert re.findall("^(Started|Finished)", shown, re.MULTILINE)[:2] == ["Started"] * 2
    comparison = kraal.compare(out)
    assert not comparison.skipped
    assert {row["gamma"]: row["seeds"] for row in comparison} == {0.9: [0, 1, 2], 0.99: [0, 1, 2]}
    for row in comparison:
        lasts = [read_history(out / folder)[-1] for folder in row["folders"]]
        assert [last["sample_steps"] for last in lasts] == [640] * 3
        assert row["scores"] == [last["mean_episode_rewards"] for last in lasts]
    assert str(comparison) in shown
    legend = [text.get_text() for text in kraal.plot(out).legends[0].texts]
    assert legend == ["gamma=0.9 (3 runs)", "gamma=0.99 (3 runs)"]
    program, verb, recipe, *given = shlex.split(shown.splitlines()[-1])
    again = resolve(find_recipe(recipe), given).settings.model_dump(mode="json")
    assert (program, verb) == ("kraal", "train")
    assert read_description(out / comparison[0]["folders"][0]).config.items() <= again.items()


@pytest.mark.slow
def test_a_trial_that_fails_is_reported_and_the_other_goes_on(tmp_path, capsys):
    def task(limit):
        return gymnasium.make("CartPole-v1", max_episode_steps=limit)

    def callback(progress):
        progress.record(half=progress.steps / (progress.settings.env_kwargs["limit"] - 3))

    grid = {"env_kwargs.limit": [3, 5]}
    result = kraal.sweep(
        "ppo", task, grid=grid, seeds=[7], callbacks=callback, sweep_dir=tmp_path, **TINY
    )
    ((folder, cause),) = result.failed.items()
    assert "ZeroDivisionError" in cause
    assert cause in capsys.readouterr().out
    assert json.loads((folder / "trial.json").read_text())["state"] == "failed"
    assert result.best == {"env_kwargs.limit": 5}
    assert (result.rows[0]["iqm"], result.rows[0]["seeds"]) == (5, [7])
    assert kraal.compare(result, metric="half")[0]["iqm"] == 320


@pytest.mark.slow
def test_trials_train_with_the_users_code_and_are_extended_as_one_group(tmp_path):
    class Mine(Ppo):
        def loss(self, batch):
            loss, figures = super().loss(batch)
            return loss, figures | {"mine": loss.detach()}

    grid = {"lr": [lambda done: 0.001, lambda done: 0.002]}
    options = TINY | {"algorithm": Mine, "core": "gru", "grid": grid, "sweep_dir": tmp_path}
    options["optimizer"] = partial(torch.optim.AdamW, eps=0.1)
    kraal.sweep("ppo", seeds=1, **options)
    options["grid"] = {"lr": grid["lr"][:1]}
    (row,) = kraal.sweep("ppo", seeds=2, **options).rows
    assert row["seeds"] == [0, 1]
    folder = Path(row["folders"][0])
    assert read_description(folder).fingerprint == read_trial(folder)["fingerprint"]
    assert sorted(row["iqm"] for row in kraal.compare(tmp_path, metric="lr")) == [0.001, 0.002]
    assert len(kraal.compare(tmp_path, metric="mine")) == 2
