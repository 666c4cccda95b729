"""PARL's conventions for remote classes, on both engines."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import parl
from parl.remote import _link, exceptions
from parl.remote.client import get_global_client
from parl.remote.future_mode import FutureObject
from parl.utils import DeserializeError, SerializeError
from tests.cluster.support import gone, wait_until
from tests.remote.actors import Plain, Unloadable

pytestmark = pytest.mark.usefixtures("engine")

Actor = parl.remote_class(Plain)
Eager = parl.remote_class(wait=False)(Plain)


@pytest.fixture(scope="module")
def actor(engine):
    return Actor(value=1)


def test_misuse_is_an_assertion_error():
    for misuse in (
        lambda: parl.remote_class(lambda: None),
        lambda: parl.remote_class(memory=1),
        lambda: parl.remote_class(n_gpu=9),
        lambda: Actor(_xparl_x=1),
        lambda: parl.connect("localhost"),
        lambda: parl.connect("a:1:2"),
        lambda: parl.connect("local", distributed_files="a.py"),
        lambda: parl.connect("local", distributed_files=["/a.py"]),
    ):
        with pytest.raises(AssertionError):
            misuse()
    assert parl.remote_class(300)(Plain)._original is Plain

    @parl.remote_class
    class Reserved:
        def __init__(self):
            self._xparl_y = 1

    with pytest.raises(AssertionError, match="_xparl_y"):
        Reserved()


def test_a_second_connect_changes_nothing(actor):
    address = get_global_client().master_address
    assert parl.connect("127.0.0.1:1") is None
    assert get_global_client().master_address == address
    assert actor.apply(os.getenv, "XPARL") == "True"


def test_values_are_private_copies_and_threads_share_a_handle(actor):
    array = np.zeros(100_000)
    result = actor.apply(lambda x: np.add(x, 1, out=x), array)
    result += 1
    assert (array.max(), result.min()) == (0, 2)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(actor.note, range(40))) == list(range(1, 41))


def test_attributes_read_as_copies_and_hide_methods(actor):
    actor.made = {"a": 1}
    actor.made["a"] = 2
    assert actor.made == {"a": 1}
    actor.change(lambda self: setattr(self, "fail", 7))
    assert actor.fail == 7
    actor.double = 8
    assert (actor.value, actor.double, actor.kind) == (4, 8, "plain")


def test_other_names_are_stubs_and_the_class_is_a_bare_proxy(actor):
    assert callable(actor.no_such_name)
    assert (actor.static(1), actor.class_name()) == (2, "Plain")
    assert not hasattr(Actor, "add")
    with pytest.raises(TypeError):
        len(actor)


def test_pickling_failures_in_the_caller_leave_the_actor_usable(actor):
    with pytest.raises(SerializeError):
        actor.echo(threading.Lock())
    with pytest.raises(DeserializeError):
        actor.apply(Unloadable)
    assert actor.echo(1) == ((1,), {})
    with pytest.raises(exceptions.RemoteSerializeError):
        Actor(threading.Lock())


def test_inside_an_actor_remote_classes_are_local(actor):
    def nest():
        import warnings

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            assert parl.remote_class(wait=False)(Plain) is Plain
        parl.connect("127.0.0.1:1")
        return Eager().pid(), len(caught)

    assert actor.apply(nest) == (actor.pid(), 1)


def test_inheritance_and_slots():
    class Slotted:
        __slots__ = ("name",)

        def __init__(self, name):
            self.name = name

    @parl.remote_class
    class Base(Slotted):
        __slots__ = ()

        def who(self):
            return self.name, os.getpid()

    @parl.remote_class
    class Decorated(Base):
        __slots__ = ()

        def __init__(self):
            super().__init__("decorated")

    class Undecorated(Base):
        def here(self):
            return os.getpid()

    decorated, undecorated = Decorated(), Undecorated("undecorated")
    assert decorated.name == decorated.who()[0] == "decorated"
    assert undecorated.here() == os.getpid() != undecorated.who()[1]


@pytest.mark.parametrize(
    ("use", "kind", "text"),
    [
        (lambda a: a.fail(), exceptions.RemoteError, "(?s)Traceback.*on purpose"),
        (lambda a: a.missing(), exceptions.RemoteAttributeError, "AttributeError.*missing"),
        (lambda a: a.unpicklable(), exceptions.RemoteSerializeError, "lock"),
        (lambda a: a.echo(Unloadable()), exceptions.RemoteDeserializeError, "not a number"),
        (lambda a: setattr(a, "double", 3), exceptions.RemoteError, "that is odd"),
        (lambda a: a.exit(), exceptions.RemoteError, "status 3|has died"),
    ],
)
def test_any_error_ends_the_actor(use, kind, text):
    actor = Actor()
    pid = actor.pid()
    with pytest.raises(kind, match=text) as caught:
        use(actor)
    assert type(caught.value) is kind
    wait_until(lambda: gone(pid))
    with pytest.raises(exceptions.RemoteError, match="has ended"):
        actor.pid()


def test_a_failed_constructor():
    with pytest.raises(exceptions.RemoteError, match="no such thing"):
        Actor("fail")
    eager = Eager("fail")
    for _ in range(2):
        with pytest.raises(exceptions.FutureFunctionError, match="no such thing"):
            eager.pid()


def test_futures(tmp_path):
    eager = Eager(gate=tmp_path / "built")
    (tmp_path / "built").touch()
    future = eager.wait_for(tmp_path / "go")
    assert isinstance(future, FutureObject)
    assert future.empty()
    for early in (
        future.get_nowait,
        lambda: future.get(block=False),
        lambda: future.get(True, 0.01),
    ):
        with pytest.raises(exceptions.FutureObjectEmpty):
            early()
    with pytest.raises(AssertionError):
        future.get(timeout=0)
    (tmp_path / "go").touch()
    items = [1]
    echoed = eager.echo(items)
    items.append(2)
    assert not future.empty()  # the second call waited for the first
    assert future.get() == "opened"
    assert future.empty()
    with pytest.raises(exceptions.FutureGetRepeatedlyError):
        future.get()
    assert echoed.get() == (([1],), {})
    eager.value = 6
    assert eager.value == 6

    pid = eager.pid().get()
    failed = eager.fail()
    wait_until(lambda: gone(pid))  # though nobody has looked
    for use in (failed.get, failed.get, lambda: eager.pid()):
        with pytest.raises(exceptions.FutureFunctionError, match=r"(?s)Traceback.*on purpose"):
            use()


def test_release_by_dropping_or_by_destroy(tmp_path):
    count = get_global_client().actor_num
    dropped, destroyed, blocking = Eager(), Eager(), Actor()
    pids = [dropped.pid().get(), destroyed.pid().get(), blocking.pid()]
    before = count.value
    last = destroyed.wait_for(tmp_path / "go")
    destroyed.destroy()
    (tmp_path / "go").touch()
    assert last.get() == "opened"
    del dropped, blocking
    wait_until(lambda: all(map(gone, pids)) and count.value <= before - 3)


def test_no_slot_in_time_is_a_resource_error_after_a_notice(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    greedy = parl.remote_class(n_gpu=2)(Plain)
    holder = greedy()
    monkeypatch.setattr(_link, "SLOT_WAIT_S", 0.5)
    monkeypatch.setattr("kraal.remote._handles._FIRST_NOTICE_S", 0)
    with pytest.raises(exceptions.ResourceError, match="2 GPUs"):
        greedy()
    assert "Plain is waiting for 2 GPUs" in capsys.readouterr().err
    assert len(holder.apply(os.getenv, "CUDA_VISIBLE_DEVICES").split(",")) == 2
