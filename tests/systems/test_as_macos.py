"""The branches for macOS, on Linux, with the errors and limits that its manuals give."""

import errno
import os
import select
import socket
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kraal
from kraal import remote
from kraal._system import files, machine
from kraal.cluster.cli import main as xparl
from kraal.errors import SettingsError
from kraal.remote._local.channel import Channel
from kraal.remote._ray import home as node_home
from tests.systems.support import TINY

if sys.platform != "linux":
    pytest.skip("it pretends, on Linux", allow_module_level=True)

F_FULLFSYNC = 51
PRETEND = """
import os, sys, types
from kraal._system import files, machine, sockets
for module in (files, machine, sockets):
    replace(module, "sys", types.SimpleNamespace(platform="darwin"))
remove(os, "memfd_create")
"""


@pytest.fixture(autouse=True)
def macos(monkeypatch, tmp_path):
    """Only Kraal is told, here and in its actors. Other libraries would load the wrong code."""
    exec(PRETEND, {"replace": monkeypatch.setattr, "remove": monkeypatch.delattr})
    monkeypatch.setattr(files.fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    (tmp_path / "sitecustomize.py").write_text(f"replace, remove = setattr, delattr\n{PRETEND}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    remote.disconnect()


def test_a_run_trains_and_flushes_the_drive(home, monkeypatch):
    flushed, real = [], files.fcntl.fcntl

    def fcntl(fd, command, *args):
        return flushed.append(fd) if command == F_FULLFSYNC else real(fd, command, *args)

    monkeypatch.setattr(files.fcntl, "fcntl", fcntl)
    assert kraal.train("ppo", "CartPole-v1", total_steps=128, **TINY).steps == 128
    assert flushed


def test_a_disk_that_cannot_be_flushed_is_synced(tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    synced = []
    monkeypatch.setattr(files.fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", synced.append)
    files.sync(tmp_path)
    assert len(synced) == 1


def test_actors_meet_at_a_private_file_that_goes_with_them(home):
    class Worker:
        def apply(self, function, *args):
            return function(*args)

    first, second, big = remote.spawn(Worker), remote.spawn(Worker), np.arange(100_000)
    address = Path(second._process.address)
    assert address.stat().st_mode & 0o777 == 0o600
    assert not first.submit("apply", lambda: hasattr(os, "memfd_create")).get()

    def relay(other, values):
        return other.submit("apply", np.copy, values).get()

    assert (first.submit("apply", relay, second, remote.put(big)).get() == big).all()
    second.kill()
    assert not address.exists()


def test_descriptors_that_do_not_fit_the_buffer_are_sent_later(monkeypatch):
    refusals, real = [errno.EMSGSIZE] * 3, socket.send_fds

    def send_fds(*args):
        if refusals:
            raise OSError(refusals.pop(), "Message too long")
        return real(*args)

    monkeypatch.setattr(socket, "send_fds", send_fds)
    sender, receiver = map(Channel, socket.socketpair())
    sender.send(7, [content := os.urandom(100_000)])
    assert select.select([receiver.sock], [], [], 20)[0]
    assert receiver.receive() == [(7, [content], [])]
    sender.close()
    receiver.close()


def test_the_limit_of_256_descriptors_is_raised(monkeypatch):
    limits = [(256, machine.resource.RLIM_INFINITY)]
    monkeypatch.setattr(machine.resource, "getrlimit", lambda kind: limits[-1])
    monkeypatch.setattr(machine.resource, "setrlimit", lambda kind, new: limits.append(new))
    remote.connect("local")
    remote.disconnect()
    assert limits[-1] == (10_240, machine.resource.RLIM_INFINITY)


def test_nodes_are_remembered_on_another_network(tmp_path, monkeypatch):
    monkeypatch.setenv("KRAAL_HOME", str(tmp_path))
    (record := node_home.NodeRecord("127.0.0.1:8010", True, 1, "kraal-x")).save()
    monkeypatch.setattr(socket, "gethostname", lambda: "at-the-library.local")
    assert node_home.records() == [record]


def test_what_cannot_work_is_refused_with_the_reason(monkeypatch):
    with pytest.raises(SettingsError, match="float64"):
        kraal.train("ppo", "CartPole-v1", device="mps")
    monkeypatch.setattr(socket, "create_connection", lambda *args: pytest.fail("it connected"))
    result = CliRunner().invoke(xparl, ["connect", "--address", "192.0.2.1:8010"])
    assert result.exit_code == 1 and "only on Linux" in result.output
