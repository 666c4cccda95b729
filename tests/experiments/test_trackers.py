import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from kraal.errors import SettingsError
from kraal.recipes import find_recipe
from kraal.store.history import History, read_history
from kraal.trackers import _sender, _tracker
from kraal.trackers._protocol import Job
from kraal.training import RunSettings
from kraal.training.resolve import resolve
from tests.cluster.hosts import island, why_unavailable
from tests.cluster.support import ROOT
from tests.experiments.support import write_run


@pytest.fixture(scope="module")
def tracked(tmp_path_factory):
    """A run that began while MLflow was down, and was resumed twice with both trackers."""
    if reason := why_unavailable():
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("tracked")
    with island(PYTHONPATH=str(ROOT), HOME=str(folder)) as machine:
        env = {k: v for k, v in machine.env.items() if not k.startswith(("MLFLOW_", "WANDB_"))}
        command = [*machine.prefix, sys.executable, "-m", "tests.experiments.tracked"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [(row["sample_steps"], row["episodes"]) for row in read_history(folder / "run")]
    return folder, done.stdout, rows


@pytest.mark.slow
def test_a_server_that_never_answers_leaves_training_alone(tracked):
    first, *resumed = tracked[1].split("Resuming")
    assert "total_steps = 192 is reached" in first
    assert "mlflow lacks some rows" in first
    assert not any("lacks" in output for output in resumed)


@pytest.mark.slow
def test_mlflow_has_one_record_with_every_row_once(tracked):
    folder, _, rows = tracked
    with closing(sqlite3.connect(folder / "mlflow.db")) as store:
        assert store.execute("select status from runs").fetchall() == [("FINISHED",)]
        settings = dict(store.execute("select key, value from params"))
        tags = dict(store.execute("select key, value from tags"))
        query = "select step, value from metrics where key = 'episodes' order by step"
        assert store.execute(query).fetchall() == rows
    assert (settings["recipe"], settings["env_num"], settings["total_steps"]) == ("ppo", "4", "192")
    assert tags["resumed.total_steps"] == "384"


def records(path):
    """The file is a LevelDB log: blocks of 32 KB, with a header of 7 bytes for each piece."""
    data, at, pieces = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_wandb_has_one_record_with_every_row_once(tracked):
    folder, _, rows = tracked
    found = [
        r for path in sorted(folder.glob("run/wandb/offline-*/*.wandb")) for r in records(path)
    ]
    assert len({record.run.run_id for record in found if record.HasField("run")}) == 1
    history = [values(record.history.item) for record in found if record.HasField("history")]
    assert [(row["sample_steps"], row["episodes"]) for row in history] == rows
    settings = values(item for record in found for item in record.config.update)
    assert (settings["recipe"], settings["total_steps"]) == ("ppo", 384)


def test_rows_are_sent_after_an_outage_and_again_from_a_checkpoint(tmp_path, monkeypatch):
    sent, said, up = [], [], False

    class Flaky:
        id = place = "record"
        queues, last_step = False, None
        __init__ = describe = lambda self, *arguments: None

        def send(self, rows):
            if not up:
                raise ConnectionError("refused")
            sent.extend(row["sample_steps"] for row in rows)

    monkeypatch.setitem(_sender.SERVICES, "flaky", Flaky)
    run = write_run(tmp_path / "run", {10: 1, 20: 2, 30: 3})
    sender = _sender.Sender(Job("flaky", str(run), 10, {}, {}), lambda kind, _: said.append(kind))
    assert not sender.attempt(None)
    assert not sender.attempt(None)
    up = True
    assert sender.attempt(None)
    with closing(History(run, 10)) as history:
        history.append({"sample_steps": 25})
    assert sender.attempt(None)
    assert sent == [10, 20, 30, 25]
    assert [kind for kind in said if kind != "busy"] == ["down", "up"]


def test_rows_that_were_only_queued_are_sent_again(tmp_path, monkeypatch):
    queued = []

    class Queueing:
        id = place = "record"
        queues, last_step = True, -1
        __init__ = describe = finish = lambda self, *arguments: None

        def send(self, rows):
            queued.extend(row["sample_steps"] for row in rows)

    def job(server_has, ending=None):
        queued.clear()
        Queueing.last_step = server_has
        assert _sender.Sender(Job("q", str(run), 30, {}, {}), lambda *_: None).attempt(ending)
        return queued, json.loads((run / "q.json").read_text())["steps"]

    monkeypatch.setitem(_sender.SERVICES, "q", Queueing)
    run = write_run(tmp_path / "run", {10: 1, 20: 2, 30: 3})
    assert job(server_has=-1) == ([10, 20, 30], -1)
    assert job(server_has=10) == ([20, 30], 10)
    assert job(server_has=None, ending="finished") == ([20, 30], 30)
    assert job(server_has=30) == ([], 30)


def test_a_late_evaluation_is_sent_once_and_alone(tmp_path, monkeypatch):
    sent = []

    class Steady:
        id = place = "record"
        queues, last_step = False, None
        __init__ = describe = lambda self, *arguments: None
        send = sent.extend

    monkeypatch.setitem(_sender.SERVICES, "steady", Steady)
    run = write_run(tmp_path / "run", {10: 1, 20: 2})
    with closing(History(run, 20)) as history:
        sender = _sender.Sender(Job("steady", str(run), 0, {}, {}), lambda *_: None)
        assert sender.attempt(None)
        history.add_to_last_row({"eval_mean_reward": 5})
    assert sender.attempt(None)
    assert _sender.Sender(Job("steady", str(run), 20, {}, {}), lambda *_: None).attempt(None)
    assert sent[2:] == [{"sample_steps": 20, "eval_mean_reward": 5}]


def test_a_missing_library_is_named_before_training(monkeypatch):
    monkeypatch.setattr(_tracker, "installed", lambda name: False)
    with pytest.raises(SettingsError, match=r"\[wandb\]"):
        resolve(find_recipe("ppo"), ["--tracker", "wandb"])


def test_a_recipe_keeps_a_tracker_setting_of_its_own():
    class Settings(RunSettings):
        tracker: str = "wandb"

    settings = Settings()
    assert (settings.tracker, _tracker.chosen_tracker(settings)) == ("wandb", None)
