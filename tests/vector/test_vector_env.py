import os
import signal
from contextlib import closing
from functools import partial

import ale_py
import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from kraal import remote
from kraal.collect.shared import SharedArray
from kraal.vector import SharedVectorEnv
from tests.ppo.envs import Nested, Witness
from tests.probes import Counter, Faulty

pytestmark = pytest.mark.slow  # each test starts workers


@pytest.fixture(autouse=True)
def engine():
    yield
    remote.disconnect()


def assert_same(ours, theirs):
    assert data_equivalence(ours, theirs, exact=True), f"{ours}\n{theirs}"


def assert_plays_like_gymnasium(make, mode, workers):
    with (
        SharedVectorEnv([make] * 5, workers=workers, autoreset_mode=mode) as ours,
        closing(SyncVectorEnv([make] * 5, autoreset_mode=mode)) as theirs,
    ):
        assert ours.observation_space == theirs.observation_space
        assert ours.action_space == theirs.action_space
        assert ours.metadata == theirs.metadata
        theirs.action_space.seed(0)
        played = [[envs.reset(seed=3, options={"level": 2}) for envs in (ours, theirs)]]
        for _ in range(40):
            actions = theirs.action_space.sample()
            played.append([envs.step(actions) for envs in (ours, theirs)])
            ended = played[-1][1][2] | played[-1][1][3]
            if mode is AutoresetMode.DISABLED and ended.any():
                played.append([e.reset(options={"reset_mask": ended}) for e in (ours, theirs)])
    for pair in played:  # only now, so that a later step would have overwritten a shared array
        assert_same(*pair)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_it_plays_like_gymnasium(mode):
    assert_plays_like_gymnasium(Nested, mode, workers=2 if mode is AutoresetMode.SAME_STEP else 1)


def test_observations_without_a_fixed_size_are_sent():
    assert_plays_like_gymnasium(partial(Nested, text=True), AutoresetMode.NEXT_STEP, workers=1)


def test_ids_registered_at_run_time_work_without_shared_memory_too(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    spec = gymnasium.envs.registration.EnvSpec("Late-v0", Counter)
    monkeypatch.setitem(gymnasium.registry, "Late-v0", spec)
    make = partial(gymnasium.make, "Late-v0")
    assert_plays_like_gymnasium(make, AutoresetMode.NEXT_STEP, workers=1)


def test_atari_ids_are_found_without_warnings(capfd):
    gymnasium.register_envs(ale_py)
    with SharedVectorEnv([partial(gymnasium.make, "ALE/Pong-v5")]) as envs:
        obs, infos = envs.reset(seed=0)
    assert obs.shape == (1, 210, 160, 3) and obs.any() and infos["lives"] == [0]
    assert "Overriding" not in capfd.readouterr().err


def test_calls_bad_input_and_closing(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOSED", str(tmp_path))
    with SharedVectorEnv([Witness] * 3, workers=1, copy=False) as envs:
        with pytest.raises(gymnasium.error.ResetNeeded):
            envs.step(np.zeros(3, int))
        obs, _ = envs.reset(seed=[5, 6, 9])
        assert envs.np_random_seed == (5, 6, 9)
        with pytest.raises(ValueError, match=r"Got 2 actions\. Give 3"):
            envs.step(np.zeros(2, int))
        assert envs.step([0, 1, 0])[0] is obs
        envs.set_attr("t", [1, 2, 4])
        assert envs.get_attr("t") == (1, 2, 4)
        assert envs.step(np.zeros(3, int))[3].tolist() == [False, False, True]
        assert envs.call("outcome", action=0)[2] == (1.0, False, True)
    closed = [int(path.name.partition("-")[0]) for path in tmp_path.iterdir()]
    assert len(closed) == 3
    assert not psutil.pid_exists(closed[0])
    with pytest.raises(gymnasium.error.ClosedEnvironmentError):
        envs.reset()


def test_unlike_spaces_are_refused():
    with pytest.raises(ValueError, match="Environment 1 has the spaces"):
        SharedVectorEnv([Counter, Nested], workers=1)
    with pytest.raises(ValueError, match="one function for each"):
        SharedVectorEnv([Counter()])


def test_an_error_and_a_death_both_reach_the_caller():
    with SharedVectorEnv([partial(Faulty, "Raises")], workers=1) as envs:
        envs.reset()
        with pytest.raises(remote.RemoteError, match="the simulator broke"):
            for _ in range(3):
                envs.step([0])
        envs.set_attr("pid", os.getpid)
        os.kill(envs.call("pid")[0], signal.SIGKILL)
        with pytest.raises(remote.ActorDiedError, match="SIGKILL"):
            envs.reset()


def test_a_hang_is_a_timeout():
    envs = SharedVectorEnv([partial(Faulty, "Hangs")], timeout_s=0.5)
    with pytest.raises(TimeoutError, match="Raise timeout_s"):
        envs.reset()
        for _ in range(3):
            envs.step([0])
    assert envs.closed


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")
def test_a_window_opens_only_the_memory_that_it_was_made_for():
    shared, other = SharedArray((4, 2), np.int16), SharedArray((4, 2), np.int16)
    window = shared.window(slice(1, 3))
    window.open()[:] = 7
    assert shared.array[:, 0].tolist() == [0, 7, 7, 0]
    assert window._replace(path=other.window(slice(0, 1)).path).open() is None
    del shared
    assert window.open() is None
