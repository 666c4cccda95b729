"""Runs that are stopped, killed or starved of disk, and what is left of them."""

import json
import os
import random
import resource
import signal
import time

import psutil
import pytest

from kraal.store.folder import read_policy
from kraal.training import RunError
from tests.cluster.support import gone, wait_until
from tests.training import counting
from tests.training.support import saved_steps, started, steps_logged, while_running

OFTEN = {"checkpoint_interval_s": 0.02, "log_metrics_interval_s": 1e-9, "actor_num": 1}


@pytest.mark.slow
def test_every_resume_works_after_sigkill_at_random_moments(tmp_path, monkeypatch):
    monkeypatch.setenv("BALLAST", "1000000")  # makes a save long enough to be hit
    run, log, rng = tmp_path / "my rün", tmp_path / "log", random.Random(0)
    scratch, interrupted_saves = run / "checkpoints" / ".partial", 0
    for attempt in range(5):
        before = saved_steps(run)
        where = {"resume": run} if attempt else {"run_dir": run}
        with started("tests.training.counting", log, **where, **OFTEN) as process:
            if attempt == 0:
                while_running(process, log, (run / "config.json").exists)
                continue
            while_running(process, log, lambda before=before: saved_steps(run) > before)
            children = psutil.Process(process.pid).children(recursive=True)
            time.sleep(rng.random() / 5)
            while attempt % 2:
                time.sleep(rng.random() / 50)
                process.send_signal(signal.SIGSTOP)
                os.waitpid(process.pid, os.WUNTRACED)
                if scratch.exists():
                    interrupted_saves += 1
                    break
                process.send_signal(signal.SIGCONT)
        assert wait_until(lambda children=children: all(gone(child.pid) for child in children))
    assert interrupted_saves == 2

    total = saved_steps(run) + 80
    counting.train(run, total_steps=total)
    assert steps_logged(run) == list(range(8, total + 1, 8))
    assert read_policy(run)["count"] == total / 8
    assert "damaged" not in log.read_text()
    assert not list(run.rglob(".partial"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_saves_and_the_folder_has_one_writer(tmp_path, number):
    run, log = tmp_path / "run", tmp_path / "log"
    settings = {"run_dir": run, "actor_num": 1, "log_metrics_interval_s": 0.05}
    with started("tests.training.counting", log, **settings) as process:
        while_running(process, log, lambda: steps_logged(run))
        with pytest.raises(RunError, match="Another process is training"):
            counting.train(run)
        os.killpg(process.pid, number)
        assert process.wait(60) == 128 + number
    assert saved_steps(run) == steps_logged(run)[-1]
    text = log.read_text()
    assert text.splitlines()[0].endswith("with the local engine.")
    assert "steps/s" in text
    assert "\x1b" not in text
    for line in (run / "metrics.jsonl").read_text().splitlines():
        json.loads(line, parse_constant=pytest.fail)


@pytest.fixture
def run(tmp_path):
    counting.train(tmp_path, actor_num=1, total_steps=80)
    return tmp_path


def test_a_run_is_never_overwritten_and_keeps_the_settings_that_shaped_it(run):
    with pytest.raises(RunError, match="never overwritten"):
        counting.training.train(counting.recipe(), [f"--run_dir={run}"])
    with pytest.raises(RunError, match="seed = 5: the resumed run has 0"):
        counting.train(run, seed=5)
    assert counting.train(run).steps == 80


def test_a_full_disk_stops_the_run_and_spares_the_last_checkpoint(run, monkeypatch):
    monkeypatch.setenv("BALLAST", "1000000")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill_the_disk(learner, sample):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, limits[1]))

    try:
        with pytest.raises(RunError, match=r"cannot be written.*too large.*Free some space"):
            counting.train(run, fill_the_disk, total_steps=160)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (saved_steps(run), read_policy(run)["count"]) == (80, 10)
    assert counting.train(run).steps == 160


def test_non_finite_weights_are_never_saved(run):
    with pytest.raises(RunError, match="not finite"):
        counting.train(run, lambda learner, _: setattr(learner, "count", 1e999), total_steps=88)
    assert (saved_steps(run), read_policy(run)["count"]) == (80, 10)
