"""How actors start and end, on both engines."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from kraal import remote
from tests.cluster.support import gone, wait_until
from tests.remote.actors import Blocking, Plain, pid_of

pytestmark = pytest.mark.usefixtures("engine")


def test_placed_comes_before_ready_and_the_spawning_thread_may_end(tmp_path, monkeypatch):
    monkeypatch.setenv("PARL_BACKEND", "paddle")
    with ThreadPoolExecutor(1) as pool:
        actor = pool.submit(remote.spawn, Plain, gate=tmp_path / "go").result()
    monkeypatch.setenv("PARL_BACKEND", "torch")
    early = actor.submit("apply", os.getenv, "PARL_BACKEND")
    wait_until(actor.placed)
    assert not actor.ready(0.05)
    (tmp_path / "go").touch()
    assert actor.ready(60)
    assert early.get() == "paddle"
    assert actor.submit("pid").get() == pid_of(actor)


def test_a_failed_constructor_ends_the_actor_and_explains_every_call():
    actor = remote.spawn(Plain, "fail")
    early = actor.submit("pid")
    wait_until(actor.placed)
    wait_until(lambda: gone(pid_of(actor)))
    for wait in (early.get, actor.ready, actor.submit("pid").get):
        with pytest.raises(remote.ActorDiedError, match=r"(?s)__init__.*no such thing") as caught:
            wait()
        assert caught.value.cause_type == "KeyError"


def test_a_crash_raises_and_takes_the_actors_children_along():
    actor = remote.spawn(Plain)

    def fork():
        if (pid := os.fork()) == 0:
            signal.pause()
        return pid

    child = actor.submit("apply", fork).get()
    waiting = actor.submit("wait_for", "never")
    os.kill(pid_of(actor), signal.SIGKILL)
    for wait in (waiting.get, actor.submit("pid").get, actor.ready):
        with pytest.raises(remote.ActorDiedError, match=f"pid {pid_of(actor)}") as caught:
            wait()
        assert not caught.value.cause_type
    wait_until(lambda: gone(child))


def test_exiting_is_a_death_even_with_threads_left():
    with pytest.raises(remote.ActorDiedError):
        Blocking().exit()


def test_kill_ends_a_stopped_actor_and_wakes_its_waiters():
    actor = remote.spawn(Plain)
    actor.ready()
    os.kill(pid_of(actor), signal.SIGSTOP)
    with ThreadPoolExecutor(2) as pool:
        waiters = [pool.submit(actor.submit("echo", bytes(2**20)).get) for _ in range(2)]
        actor.kill()
        actor.kill()
        assert all(isinstance(waiter.exception(), remote.ActorDiedError) for waiter in waiters)
    wait_until(lambda: gone(pid_of(actor)))


def test_dropping_the_last_reference_ends_the_actor_but_a_future_is_one(tmp_path):
    actor = remote.spawn(Plain)
    helper = actor.submit("apply", lambda: subprocess.Popen(["sleep", "600"]).pid).get()
    pid = pid_of(actor)
    future = actor.submit("wait_for", tmp_path / "go")
    del actor
    with pytest.raises(TimeoutError):
        future.get(1.5)
    (tmp_path / "go").touch()
    assert future.get() == "opened"
    wait_until(lambda: gone(pid) and gone(helper))


def test_max_memory_ends_an_actor_that_outgrows_it():
    handle = remote.remote_class(max_memory=150)(Plain)()
    handle.grow(20)
    with pytest.raises(remote.ActorDiedError, match="max_memory=150"):
        handle.change(lambda self: (self.grow(300), self.wait_for("never")))


def test_gpus_are_held_one_actor_at_a_time_and_a_pending_actor_can_be_withdrawn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    one, two = (remote.remote_class(n_gpu=count)(Plain) for count in (1, 2))
    holder = remote.spawn(one)
    assert holder.submit("apply", os.getenv, "CUDA_VISIBLE_DEVICES").get() in ("0", "1")
    withdrawn, patient = remote.spawn(two), remote.spawn(two)
    waiting = withdrawn.submit("pid")
    assert not withdrawn.ready(0.3)
    assert not withdrawn.placed()
    withdrawn.kill()
    with pytest.raises(remote.ActorDiedError):
        waiting.get()
    holder.kill()
    devices = patient.submit("apply", os.getenv, "CUDA_VISIBLE_DEVICES").get()
    assert sorted(devices.split(",")) == ["0", "1"]


def test_a_folder_put_on_the_path_after_connecting_reaches_later_actors(tmp_path, monkeypatch):
    (tmp_path / "added_late.py").write_text("VALUE = 1")
    (tmp_path / "tabnanny.py").write_text("VALUE = 2")  # it comes before the standard library's
    monkeypatch.syspath_prepend(tmp_path)
    actor = remote.spawn(Plain)
    read = "__import__('added_late').VALUE, __import__('tabnanny').VALUE"
    assert actor.submit("apply", eval, read).get() == (1, 2)
