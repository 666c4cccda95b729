"""Calls, values and errors, on both engines."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kraal import remote
from tests.remote.actors import Blocking, Derived, Eager, Plain, Unloadable, pid_of


@pytest.fixture(scope="module")
def handle(engine):
    handle = Blocking(5)
    yield handle
    remote.kill(handle)


@pytest.fixture(scope="module")
def actor(engine):
    actor = remote.spawn(Plain)
    assert actor.ready()
    yield actor
    actor.kill()


def test_an_instance_keeps_its_state_in_another_process(handle):
    start = handle.value
    assert [handle.add(1), handle.add(amount=2)] == [start + 1, start + 3]
    assert handle.pid() != os.getpid()
    assert handle.echo(1, self_=2, method=3) == ((1,), {"self_": 2, "method": 3})


def test_attributes_properties_and_other_members(handle):
    handle.double = 14
    handle.fresh = [1]
    handle.fresh.append(2)
    assert (handle.value, handle.double, handle.kind, handle.fresh) == (7, 14, "plain", [1])
    assert (handle.static(1), handle.class_name()) == (2, "Plain")
    del handle.fresh
    assert not hasattr(handle, "fresh")


@pytest.mark.parametrize("size", [0, 10, 3_000, 20_000, 700_000])
@pytest.mark.parametrize("form", ["plain", "read-only", "fortran", "strided"])
def test_arrays_arrive_equal_private_and_writable(handle, size, form):
    array = np.arange(2 * size, dtype=np.float32).reshape(size, 2)
    array = {"fortran": np.asfortranarray(array), "strided": array[::2, ::-1]}.get(form, array)
    array.flags.writeable = form != "read-only"
    before = array.copy()

    def increment(received):
        received += 1
        received.flags.writeable = form != "read-only"
        return {"array": received}

    first = handle.apply(increment, array)["array"]
    first += 1
    second = handle.apply(increment, array)["array"]
    np.testing.assert_array_equal(array, before)
    np.testing.assert_array_equal(first, before + 2)
    np.testing.assert_array_equal(second, before + 1)


def test_an_error_brings_its_traceback_and_the_actor_lives_on(handle):
    pid = handle.pid()
    with pytest.raises(remote.RemoteError, match=r"(?s)actors\.py.*in fail.*on purpose") as caught:
        handle.fail()
    assert caught.value.cause_type == "ZeroDivisionError"
    assert not isinstance(caught.value, remote.ActorDiedError)
    assert handle.pid() == pid


def test_values_that_cannot_cross_say_so_and_harm_nothing(handle):
    with pytest.raises(remote.SerializationError, match=r"Plain\.echo.*lock"):
        handle.echo(threading.Lock())
    with pytest.raises(remote.RemoteError, match="cannot be pickled"):
        handle.unpicklable()
    with pytest.raises(remote.RemoteError, match="could not unpickle"):
        handle.echo(Unloadable())
    with pytest.raises(remote.SerializationError, match="Cannot unpickle the result"):
        handle.apply(Unloadable)
    assert handle.echo() == ((), {})


def test_threads_share_a_handle(handle):
    def work(number):
        return all(
            handle.apply(np.full, 30_000 * (i % 2) + 1, number)[-1] == number for i in range(30)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_calls_queue_in_order_behind_a_busy_actor(actor, tmp_path):
    actor.submit("change", lambda self: self.log.clear())
    busy = actor.submit("wait_for", tmp_path / "go")
    array = np.zeros(100_000)
    queued = []
    for number in range(40):  # far more than any socket holds
        array[:] = number
        queued.append(actor.submit("note", array))
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError):
            busy.get(timeout)
    (tmp_path / "go").touch()
    assert [future.get() for future in reversed(queued)] == list(range(40, 0, -1))
    assert busy.get() == busy.get() == "opened"
    seen = actor.submit("change", lambda self: [int(item[-1]) for item in self.log])
    assert seen.get() == list(range(40))


def test_results_are_snapshots_even_when_collected_late(actor):
    def count(self):
        self.buffer = getattr(self, "buffer", np.zeros(50_000))
        self.buffer += 1
        return self.buffer

    futures = [actor.submit("change", count) for _ in range(20)]
    assert [future.get()[-1] for future in reversed(futures)] == list(range(20, 0, -1))


@pytest.mark.parametrize("size", [3, 5_000, 1_000_000])
def test_put_gives_each_call_its_own_copy(actor, handle, size):
    weights = {"w": np.zeros(size, np.float32)}
    shared = remote.put(weights)
    weights["w"] += 5

    def bump(weights):
        weights["w"] += 1
        return weights["w"].max()

    futures = [actor.submit("apply", bump, shared), actor.submit("apply", bump, weights=shared)]
    assert handle.apply(bump, shared) == 1
    with pytest.raises(remote.SerializationError, match="top-level"):
        actor.submit("echo", [shared])
    del shared
    assert [future.get() for future in futures] == [1, 1]


def test_handles_work_in_other_actors(actor, handle):
    start = handle.value
    assert actor.submit("apply", lambda other: other.add(2), handle).get() == start + 2
    returned = actor.submit("apply", lambda box: box[0], [handle]).get()
    assert returned.value == handle.value == start + 2
    assert handle.apply(lambda other: other.submit("pid").get(), actor) == pid_of(actor)


def test_a_passed_handle_outlives_the_senders_copy_and_reports_a_death(handle):
    handle.friend = Eager(remote.put(3))
    assert handle.change(lambda self: self.friend.add(1).get()) == 4
    remote.kill(handle.friend)
    with pytest.raises(remote.RemoteError) as caught:
        handle.change(lambda self: self.friend.wait_for("never").get())
    assert caught.value.cause_type == "ActorDiedError"


def test_an_actor_can_start_actors(handle):
    assert handle.apply(lambda: Blocking().pid()) not in (handle.pid(), os.getpid())


def test_a_decorated_subclass_of_a_remote_class(engine):
    assert Derived("you").greet().get() == "hello you!"


def test_an_actor_has_one_thread_no_gpu_and_normal_priority(handle):
    environ = handle.apply(lambda: dict(os.environ))
    assert environ["MKL_NUM_THREADS"] == os.environ.get("MKL_NUM_THREADS", "1")
    assert environ["CUDA_VISIBLE_DEVICES"] == ""
    assert handle.apply(os.nice, 0) == os.nice(0)


def test_misuse_is_explained(engine):
    with pytest.raises(TypeError, match="decorates a class"):
        remote.remote_class(print)
    with pytest.raises(ValueError, match="max_memory"):
        remote.remote_class(max_memory=0)
    with pytest.raises(ValueError, match="n_gpu"):
        remote.remote_class(n_gpu=0.5)
    with pytest.raises(TypeError, match="takes a class"):
        remote.spawn(3)
    with pytest.raises(ValueError, match="not an address"):
        remote.connect("8010")
    with pytest.raises(ValueError, match="matches nothing"):
        remote.connect("auto", ["no-such-*"])
    with pytest.raises(remote.ClusterError, match="already uses"):
        remote.connect("127.0.0.1:1" if engine == "local" else "local")
    assert (remote.connect("auto") == "local") == (engine == "local")


def test_a_subclass_of_a_scalar_travels_with_its_class(handle):
    class Metres(float):
        def feet(self):
            return self / 0.3048

    (positional,), named = handle.echo(Metres(3), other=1)
    assert (positional.feet(), named) == (3 / 0.3048, {"other": 1})
    assert handle.echo(1, length=Metres(2))[1]["length"].feet() == 2 / 0.3048
    assert handle.apply(Metres, 5).feet() == 5 / 0.3048
