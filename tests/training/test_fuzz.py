"""Whatever is typed for a setting or a flag, a command works or ends with a message."""

import os
import re
import signal
import sys
import tempfile
import threading
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kraal.cli import main
from kraal.collect import stop
from kraal.experiments import schedule, trial
from kraal.recipes import find_recipe
from kraal.settings.checker import Checker
from kraal.training import footprint
from tests.cli.support import kraal, make_run
from tests.experiments.support import InlineTrial
from tests.training import inline
from tests.training.support import flags

NUMBERS = ["0", "1", "2", "-1", "0.5", "1e-300", "1e12", "1e300", "9" * 30, "nan", "inf", "\u0663"]
STRUCTURES = ["none", "True", "[]", "[0]", "[[0, 1e300]]", '{"a": 1}', '{"a": "grid"}', "[" * 999]
NAMES = ["", " ", "a", "a:b", ":", "a:1", ".a:b", "math:pi", "math:sqrt", "A-v0", "cuda:99", "grid"]
PATHS = [".", "file", "file/a.gif", "~nobody9/a", "a" * 300, "a\0b", "\udc80", "a\nb", "9" * 5000]
WORDS = [*NUMBERS, *STRUCTURES, *NAMES, *PATHS]
fuzz = settings(max_examples=25, suppress_health_check=list(HealthCheck))


@pytest.fixture(autouse=True)
def small_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(stop, "GRACE_S", 0.05)
    monkeypatch.setattr(footprint, "available_memory", lambda alone=True: 6 * 10**8)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setenv("HOME", str(tmp_path))
    with inline.quickly():
        yield


def well_typed(recipe):
    """Pass every word through every setting's type, and return the pairs that get through."""
    schema = find_recipe(recipe).schema
    keys = [key for key in schema.model_fields if key != "master_address"]  # see tests/cluster
    pairs = [
        (key, word) for key in keys for word in WORDS if Checker(schema, []).valid({key: word})
    ]
    return pairs + [(key, word) for key in ("config", "resume", "auto_resume") for word in WORDS]


def try_to_train(recipe, changes, seconds=0.5):
    """Values such as epochs = 1e12 are sound, so a run that goes on is stopped."""
    timer = threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGTERM])
    handler = signal.signal(signal.SIGTERM, lambda *_: timer.run())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("file").touch()
        timer.start()
        try:
            status = inline.command(recipe, **changes)
        finally:
            timer.cancel(), timer.join()
            signal.signal(signal.SIGTERM, handler)
        assert status != 2 or [*Path().iterdir()] == [Path("file")]
    return status


@pytest.mark.parametrize("recipe", inline.TINY)
@pytest.mark.slow
def test_any_settings_train_or_are_refused(recipe, capfd):
    @fuzz
    @given(st.lists(st.sampled_from(well_typed(recipe)), min_size=1, max_size=2))
    def check(pairs):
        status = try_to_train(recipe, dict(pairs))
        message = capfd.readouterr().err
        assert status in (0, 143) or message
        assert status != 1 or re.search(
            "Lower the learning rate|holds no run|describe a run|encoder", message
        )

    check()


def flag_lines(name, run):
    """Each word for each of a command's flags, and in place of its argument."""
    start = {"check": ["CartPole-v1", "--steps=2"], "eval": [run, "--episodes=1", "--max-steps=2"]}
    start["sweep"] = ["ppo", "--seeds=1", *flags(**inline.TINY["ppo"])]
    first, *rest = start.get(name, [run])
    for word in (word for word in WORDS if "\0" not in word):  # no command line has one
        yield [name, *rest, "--", word]
        for option in main.commands[name].params:
            endless = option.name in ("episodes", "steps", "seeds") and word == "9" * 30
            if option.param_type_name == "option" and not option.is_flag and not endless:
                yield [name, first, *rest, f"{option.opts[0]}={word}"]


def try_a_command(words):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("file").touch()
        result = kraal(*words)
    assert result.exit_code == 0 or result.stderr


@pytest.mark.parametrize("name", ["eval", "export", "check", "plot", "compare", "init", "sweep"])
def test_any_flags_end_in_a_result_or_a_message(name, tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "Child", InlineTrial)
    monkeypatch.setattr(schedule, "POLL_S", 0)
    make_run(tmp_path, "CartPole-v1")
    (tmp_path / "metrics.jsonl").write_text('{"sample_steps": 1, "mean_episode_rewards": 1}\n')
    fuzz(given(st.sampled_from([*flag_lines(name, tmp_path)]))(try_a_command))()
