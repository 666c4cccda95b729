"""What only the local engine has: its channel, and its use of this machine."""

import gc
import importlib.util
import select
import socket

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kraal import remote
from kraal.remote._local.channel import Channel
from tests.cluster.support import wait_until
from tests.remote.actors import Blocking, Plain

SIZES = st.sampled_from([0, 1, 63, 8_000, 32_700, 65_537, 300_000])


@pytest.fixture(autouse=True)
def unconnected():
    remote.disconnect()
    yield
    remote.disconnect()


@given(st.lists(st.tuples(st.lists(SIZES, min_size=1, max_size=3), st.booleans()), max_size=12))
def test_a_channel_delivers_everything_in_order_however_far_the_reader_lags(plan):
    sender, receiver = map(Channel, socket.socketpair())
    rng = np.random.default_rng(0)
    sent, received = [], []

    def catch_up():
        while len(received) < len(sent):
            assert select.select([receiver.sock], [], [], 60)[0]
            received.extend(receiver.receive())

    for number, (sizes, read_now) in enumerate(plan):
        sent.append((number, [rng.bytes(size) for size in sizes]))
        sender.send(*sent[-1])
        if read_now:
            catch_up()
    catch_up()
    assert [(message.number, message.parts) for message in received] == sent


def test_actors_and_shared_values_leave_no_descriptors_behind():
    def use():
        handle = Blocking()
        for _ in range(20):
            assert handle.apply(np.copy, remote.put(np.ones(100_000))).sum() == 100_000
        remote.kill(handle)

    use()
    gc.collect()
    before = psutil.Process().num_fds()
    use()
    use()
    wait_until(lambda: psutil.Process().num_fds() <= before, seconds=20)


def test_asking_for_gpus_that_do_not_exist_fails_rather_than_waits(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(remote.ActorDiedError, match=r"n_gpu=1.*sees 0 GPUs"):
        remote.remote_class(n_gpu=1)(Plain)()


def test_a_class_from_a_module_loaded_by_path_travels_whole(tmp_path, monkeypatch):
    (tmp_path / "far.py").write_text("class Far:\n def answer(self): return 42")
    spec = importlib.util.spec_from_file_location("far_away", tmp_path / "far.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(importlib.sys.modules, "far_away", module)
    spec.loader.exec_module(module)
    assert remote.spawn(module.Far).submit("answer").get() == 42


def test_a_module_that_makes_its_own_actor_on_import_does_not_recurse(tmp_path, monkeypatch):
    (tmp_path / "eager_module.py").write_text(
        "from kraal import remote\n@remote.remote_class\nclass A: pass\nA()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(remote.ActorDiedError, match="would never end"):
        importlib.import_module("eager_module")
