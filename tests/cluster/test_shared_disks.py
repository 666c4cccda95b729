"""Run folders on network file systems, which may have neither locks nor links."""

import errno
import os
from unittest import mock

import pytest

import kraal
from kraal.store.folder import claim
from kraal.store.lock import LOCK


def refusing(name, code):
    return mock.patch(name, side_effect=OSError(code, os.strerror(code)))


# Lustre without its flock option answers ENOSYS, and NFS without its lock service ENOLCK.
@pytest.mark.parametrize("name", ["ENOSYS", "ENOLCK", "ENOTSUP"])
def test_without_locks_an_old_lock_file_stops_no_run_and_a_live_run_does(
    tmp_path, name, monkeypatch
):
    monkeypatch.setattr("kraal.store.lock.HEARTBEAT_S", 0.05)
    (tmp_path / LOCK).write_text("4242\nanother-node\n")
    with refusing("fcntl.flock", getattr(errno, name)), claim(tmp_path, resuming=True):
        second = claim(tmp_path, resuming=True)
        with pytest.raises(kraal.RunError, match="Another process"), second:
            pass


def test_a_run_starts_and_continues_without_locks_or_links(tmp_path):
    settings = {"run_dir": tmp_path, "auto_resume": True, "actor_num": 1, "env_num": 2}
    with (
        refusing("fcntl.flock", errno.ENOSYS),
        refusing("os.link", errno.EPERM),
        refusing("os.symlink", errno.EPERM),
    ):
        first = kraal.train("ppo", "CartPole-v1", total_steps=1, **settings).steps
        assert kraal.train("ppo", "CartPole-v1", total_steps=2 * first, **settings).steps > first
