"""Remote classes on Windows and macOS."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from kraal import remote
from kraal.remote._ray import home as node_home
from tests.cluster.support import free_port, gone, wait_until
from tests.systems.support import elsewhere, finish, on_windows, start

pytestmark = elsewhere


@remote.remote_class
class Worker:
    def __init__(self, fault=None):
        if fault:
            raise ValueError(fault)

    def apply(self, function, *args):
        return function(*args)


def test_calls_carry_large_values_and_other_actors(home):
    first, second, big = Worker(), Worker(), np.arange(2_000_000)
    assert first.apply(np.sum, remote.put(big)) == big.sum()
    assert (first.apply(np.copy, big) == big).all()
    assert first.apply(lambda: (Path.cwd(), sys.prefix)) == (home, sys.prefix)
    pid = second.apply(os.getpid)
    assert first.apply(lambda other: other.apply(os.getpid), second) == pid
    remote.kill(second)
    assert gone(pid)
    with pytest.raises(remote.RemoteError, match="has died"):
        first.apply(lambda other: other.apply(os.getpid), second)


def test_an_actors_last_words_are_not_lost(home):
    actor = remote.spawn(Worker, "no such level")
    wait_until(actor.placed)
    wait_until(lambda: gone(int(actor.location.split()[1])))
    for _ in range(3):
        call = actor.submit("apply", print)
        time.sleep(0.1)
    with pytest.raises(remote.RemoteError, match="no such level"):
        call.get()
    with pytest.raises(remote.ActorDiedError, match="exited with status 3"):
        Worker().apply(os._exit, 3)


@on_windows
def test_a_caller_without_the_secret_is_turned_away(home):
    actor = remote.spawn(Worker)
    actor.ready()
    port = int(actor._process.address.rpartition("-")[2])
    for guess in (bytes(32), os.urandom(32)):
        with socket.create_connection(("127.0.0.1", port), 20) as stranger:
            stranger.sendall(guess)
            assert stranger.recv(1) == b""
    assert actor.submit("apply", abs, -1).get() == 1


def test_a_killed_driver_leaves_no_actor_even_if_it_is_stuck(home):
    source = """
        import os, subprocess, sys, time
        import parl

        @parl.remote_class(wait=False)
        class Stuck:
            def start(self):
                child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
                return os.getpid(), child.pid

            def hang(self):
                time.sleep(300)

        parl.connect("local")
        actor = Stuck()
        pids = actor.start().get()
        call = actor.hang()
        print("pids", os.getpid(), *pids, flush=True)
        call.get()
    """
    with start(home, source) as driver:
        line = next(line for line in driver.stdout if line.startswith("pids"))
        own, *others = map(int, line.split()[1:])
        assert not any(map(gone, others))
        psutil.Process(own).kill()
        wait_until(lambda: all(map(gone, others)), seconds=20)


def xparl(*words):
    command = [sys.executable, "-m", "kraal.cluster", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_a_cluster_of_this_machine(home):
    source = """
        import os, sys
        import parl
        from beside import ANSWER

        @parl.remote_class
        class Asker:
            def ask(self):
                import beside
                return beside.ANSWER, os.getcwd()

        parl.connect(f"localhost:{sys.argv[1]}")
        answer, folder = Asker().ask()
        assert answer == ANSWER and "kraal-actor-" in folder
    """
    (home / "beside.py").write_text("ANSWER = 42")
    started = xparl("start", "--port", port := free_port(), "--cpu_num", 1)
    try:
        assert started.returncode == 0, started.stderr
        finish(start(home, source, str(port)))
        (node,) = node_home.running()
        family = [node.pid, *(each.pid for each in node.process().children(recursive=True))]
    finally:
        stopped = xparl("stop")
    assert stopped.returncode == 0, stopped.stderr
    assert len(family) > 2 and all(map(gone, family))
