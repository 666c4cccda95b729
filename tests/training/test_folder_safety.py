"""Links, read errors, a second writer, and the memory of a resume."""

import errno
import re
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from kraal import RunError
from kraal.replay.storage import RowStorage
from kraal.store import lock, storage
from kraal.store.checkpoints import Checkpoints
from kraal.store.folder import claim
from kraal.store.history import UNDONE
from tests.inline import inline_engine
from tests.training import counting


@pytest.fixture
def run(tmp_path):
    with inline_engine():
        counting.train(tmp_path / "run", total_steps=40)
        yield tmp_path / "run"


@pytest.mark.parametrize("name", [".partial", "checkpoints/.partial", UNDONE, ".lock", ".lease"])
def test_a_link_in_a_run_changes_nothing_outside(run, name):
    (papers := run.parent / "papers").mkdir()
    (thesis := papers / "thesis.txt").write_text("mine")
    (run / name).unlink(missing_ok=True)
    (run / name).symlink_to(papers if "partial" in name else thesis)
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write("half a line")
    assert counting.train(run, total_steps=80).steps == 80
    assert [each.read_text() for each in papers.iterdir()] == ["mine"]


def test_checkpoints_are_not_deleted_through_a_link(run):
    elsewhere = (run / "checkpoints").rename(run.parent / "elsewhere")
    (run / "checkpoints").symlink_to(elsewhere)
    before = set(elsewhere.iterdir())
    with pytest.raises(RunError, match="checkpoints is a link"):
        counting.train(run, total_steps=80)
    assert set(elsewhere.iterdir()) == before


@pytest.mark.parametrize("name", ["step-000000000002", "best"])
def test_a_read_error_is_tried_again_and_condemns_nothing(tmp_path, monkeypatch, name):
    for steps in (1, 2):
        Checkpoints(tmp_path, 2).save(steps, 1.0, {"n": steps}, {"w": np.zeros(1)})
    real_open = Path.open

    def failing(path, *args):
        if path.stem == name and errors:
            raise errors.pop()
        return real_open(path, *args)

    monkeypatch.setattr(storage, "READ_PAUSES_S", (0, 0))
    monkeypatch.setattr(Path, "open", failing)
    errors = 3 * [OSError(errno.EIO, "Input/output error")]
    with pytest.raises(RunError, match=f"{name}.* cannot be read .Input/output"):
        Checkpoints(tmp_path, 2).load("counting")
    errors = 2 * [OSError(errno.ESTALE, "Stale file handle")]
    assert Checkpoints(tmp_path, 2).load("counting")["n"] == 2


def test_without_locks_a_job_killed_on_another_machine_has_a_successor(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_S", 0.3)
    monkeypatch.setattr(lock, "HEARTBEAT_S", 0.05)
    no_locks = mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "no locks"))
    no_links = mock.patch("os.link", side_effect=OSError(errno.EPERM, "no links"))
    with no_locks, no_links:
        with claim(tmp_path, resuming=True):
            left = (tmp_path / lock.LEASE).read_text()
        (tmp_path / lock.LEASE).write_text(re.sub("host=.*", "host=another-node", left))
        with claim(tmp_path, resuming=True) as require_claim:
            require_claim()


def test_a_run_that_lost_its_folder_saves_nothing(run):
    before = set(run.glob("checkpoints/*"))
    with pytest.raises(RunError, match=r"took .* over"):
        counting.train(run, lambda *_: (run / lock.LEASE).write_text("another"), total_steps=80)
    assert set(run.glob("checkpoints/*")) == before


@pytest.mark.parametrize("count", [300, 1500], ids=["partly-filled", "full"])
def test_a_replay_is_read_into_its_place(tmp_path, count):
    rows = np.random.default_rng(0).random((count, 1000), np.float32)
    first, second = RowStorage(1000), RowStorage(1000)
    first.add({"obs": rows})
    for _ in range(2):  # a resumed replay is stored as well as a new one
        storage.save_state(tmp_path / "replay", first.get_state())
        tracemalloc.start()
        state = storage.load_state(tmp_path / "replay")
        first.set_state(state)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10**5
        assert np.shares_memory(state["rows"]["obs"], first.get_state()["rows"]["obs"])
    second.set_state(first.get_state())
    second.add({"obs": np.ones((1000, 1000), np.float32)})
    first.add({"obs": rows[:5]})
    kept = first.take(np.arange(first.next_id - 300, first.next_id))["obs"]
    np.testing.assert_array_equal(kept, np.concatenate([rows[-295:], rows[:5]]))
