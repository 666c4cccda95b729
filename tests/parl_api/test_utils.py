"""Schedulers, statistics, replay, machine information and the small helpers."""

import argparse
import ipaddress
import os
import socket
import time

import numpy as np
import psutil
import pytest

from parl import utils
from parl.utils import ReplayMemory, machine_info
from parl.utils.deprecation import deprecated
from parl.utils.rl_utils import calc_discount_sum_rewards, calc_gae
from parl.utils.scheduler import LinearDecayScheduler, PiecewiseScheduler
from parl.utils.time_stat import TimeStat
from parl.utils.window_stat import WindowStat
from tests.parl_api.support import FRAMEWORKS, model_class


def test_piecewise_scheduler_passes_any_number_of_boundaries():
    scheduler = PiecewiseScheduler([(0, "a"), (2, "b"), (4, "c"), (6, "d"), (9, "e")])
    assert [scheduler.step(), scheduler.step(), scheduler.step(5), scheduler.step(99)] == [*"abde"]
    for pairs in ([], [(0, 1), (0, 2)], [(3, 1), (2, 2)]):
        with pytest.raises(AssertionError):
            PiecewiseScheduler(pairs)


def test_linear_scheduler():
    scheduler = LinearDecayScheduler(2.0, 4)
    assert [scheduler.step(), scheduler.step(2), scheduler.step(5), scheduler.step()] == [
        1.5,
        0.5,
        0,
        0,
    ]
    for wrong in (0, -1, 1.0):
        for either in (scheduler, PiecewiseScheduler([(0, 1)])):
            with pytest.raises(AssertionError, match="step_num"):
                either.step(wrong)


def test_window_and_time_statistics(monkeypatch):
    window, timer = WindowStat(3), TimeStat()
    for empty in (window, timer):
        assert (empty.mean, empty.min, empty.max) == (None, None, None)
    for value in (100, 1, 2, 6):
        window.add(value)
    assert (window.mean, window.min, window.max, window.count) == (3, 1, 6, 4)
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", iter([0, 9, 10, 12]).__next__)
        for _ in range(2):
            with timer:
                pass
    assert (timer.mean, timer.min, timer.max) == (2, 2, 2)


def filled(size, count, act_dim=0):
    memory = ReplayMemory(size, 2, act_dim)
    for i in range(count):
        memory.append([i, i], np.full(act_dim or 1, i), i, [i + 1, i + 1], i % 2 == 1)
    return memory


@pytest.mark.parametrize("act_dim", [0, 3])
def test_replay_keeps_the_newest_transitions_whole(act_dim):
    memory = filled(4.0, 6, act_dim)
    assert len(memory) == memory.size() == 4
    np.random.seed(0)
    obs, actions, rewards, next_obs, terminals = memory.sample_batch(64)
    assert set(rewards) == {2, 3, 4, 5} and obs.dtype == rewards.dtype == np.float32
    assert (actions.shape, actions.dtype) == (
        ((64, 3), np.float32) if act_dim else ((64,), np.int32)
    )
    assert (rewards == obs.T).all() and (rewards == actions.T).all()
    assert (next_obs == obs + 1).all() and (terminals == rewards % 2).all()
    np.random.seed(0)
    assert (memory.sample_batch_by_index(memory.make_index(64))[2] == rewards).all()
    assert set(filled(9, 2).sample_batch(64)[2]) == {0, 1}
    with pytest.raises(ValueError, match="empty"):
        filled(4, 0).sample_batch(1)


@pytest.mark.parametrize(("size", "kept"), [(4, [3, 4, 5, 9]), (2, [5, 9]), (8, [2, 3, 4, 5, 9])])
def test_a_loaded_replay_overwrites_its_oldest_first(tmp_path, size, kept):
    filled(4, 6).save(path := tmp_path / "replay.npz")
    with np.load(path) as saved:
        assert set(saved) == {"obs", "action", "reward", "terminal", "next_obs", "other"}
        assert saved["other"].tolist() == [4, 2]
    memory = filled(size, 1)
    memory.load(path)
    memory.append([9, 9], 9, 9, [9, 9], False)
    assert sorted(memory.reward[: len(memory)]) == kept
    with pytest.raises(ValueError, match="act_dim"):
        filled(4, 0, act_dim=3).load(path)


def test_replay_from_d4rl():
    keys = ("observations", "actions", "rewards", "next_observations", "terminals")
    columns = filled(5, 5, 3).sample_batch_by_index(np.arange(5))
    memory = filled(2, 0, 3)
    memory.load_from_d4rl(dict(zip(keys, columns, strict=True)))
    assert len(memory) == 5
    np.testing.assert_equal(memory.sample_batch_by_index(np.arange(5)), columns)


def test_returns_and_advantages():
    assert calc_discount_sum_rewards([1, 2, 4], 0.5).tolist() == [3, 4, 4]
    rewards, values = np.random.default_rng(0).normal(size=(2, 6))
    errors = rewards + 0.9 * np.append(values[1:], 2) - values
    expected = [errors[t:] @ (0.9 * 0.7) ** np.arange(6 - t) for t in range(6)]
    np.testing.assert_allclose(calc_gae(list(rewards), values, np.array([2]), 0.9, 0.7), expected)
    with pytest.raises(ValueError, match="one value for each"):
        calc_gae(rewards, values[:1], 0, 0.9, 0.7)


@pytest.mark.parametrize(("visible", "count"), [("", 0), ("-1", 0), ("3", 1), ("0, GPU-ab", 2)])
def test_gpu_count_from_the_variable(monkeypatch, visible, count):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert utils.get_gpu_count() == count
    assert count or not machine_info.is_gpu_available()


def test_gpu_count_from_the_driver(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("FLAGS_selected_xpus", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine_info.get_gpu_count() == 0 and not machine_info.is_xpu_available()
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A\n  MIG 1g\nGPU 1: B'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert machine_info.get_gpu_count() == 2


def test_there_is_an_address_even_offline(monkeypatch):
    with socket.socket() as server:
        server.bind((str(ipaddress.IPv4Address(machine_info.get_ip_address())), 0))
    monkeypatch.setattr(psutil, "net_if_addrs", dict)
    assert machine_info.get_ip_address() == "127.0.0.1"


def test_ports():
    assert machine_info.get_free_tcp_port().isdigit()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert not machine_info.is_port_available(str(port))
        with pytest.raises(OSError, match="wider range"):
            machine_info.get_port_from_range(port, port)
    assert machine_info.is_port_available(port) == 1
    assert machine_info.get_port_from_range(port, port) == port


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_check_model_method(framework):
    net = model_class(framework)
    for method in ("forward", "policy"):
        utils.check_model_method(net(), method, "Mine")
        with pytest.raises(AssertionError, match=f"Mine calls the model's {method}"):
            utils.check_model_method(net.__base__(), method, "Mine")


def test_version_checks():
    pytest.importorskip("paddle")
    assert utils._HAS_PADDLE and utils._HAS_TORCH
    utils.check_version_for_xpu()
    with pytest.raises(AssertionError, match="Port it"):
        utils.check_version_for_fluid()


def test_small_helpers():
    assert all(hasattr(utils, name) for name in utils.__all__)
    probs = utils.np_softmax(np.log([[1, 3], [1, 1]]) + 1000)
    np.testing.assert_allclose(probs, [[0.25, 0.75], [0.5, 0.5]])
    for labels in ([[1], [0]], [[0, 1], [1, 0]]):
        losses = utils.np_cross_entropy(probs, np.array(labels))
        np.testing.assert_allclose(losses, -np.log([[0.75], [0.5]]))
    assert utils.to_byte("é") == "é".encode() and utils.to_str("é".encode()) == "é"
    assert utils.has_func([], "append") and not utils.has_func(1, "real")
    assert not utils.isnotebook() and np.iinfo(np.int32).max == utils.MAX_INT32
    assert issubclass(utils.SerializeError, utils.UtilsError)
    assert issubclass(utils.DeserializeError, utils.UtilsError)


def test_global_config_takes_flags_and_warns_of_replacements(monkeypatch):
    assert type(utils.global_config) is utils.GlobalConfig is utils.globvars.GlobalConfig
    config, warned = utils.GlobalConfig(), []
    monkeypatch.setattr(utils.logger, "warning", warned.append)
    config.load_argument(argparse.Namespace(seed=1, rate=0.1))
    config.load_argument(argparse.Namespace(seed=2))
    assert vars(config) == {"seed": 2, "rate": 0.1} and len(warned) == 1 and "seed" in warned[0]
    with pytest.raises(AssertionError, match="Namespace"):
        config.load_argument({"seed": 3})


def test_paths_take_the_systems_separator():
    assert utils.path_utils.format_uniform_path("a//b\\c/d/") == "a/b/c/d/".replace("/", os.sep)


def test_paddles_version():
    paddle = pytest.importorskip("paddle")
    assert utils.get_fluid_version() == int(paddle.__version__.replace(".", ""))
    assert utils._HAS_FLUID is False


def test_a_deprecated_function_warns_at_its_caller():
    @deprecated("1.2", "1.3", replace_function="double")
    def twice(x):
        return 2 * x

    with pytest.warns(DeprecationWarning, match=r"twice .* 1\.2, .* 1\.3\. Use double") as caught:
        assert (twice(2), twice(x=3)) == (4, 6)
    assert [warning.filename for warning in caught] == [__file__] * 2
