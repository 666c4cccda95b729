"""Whole runs: lost workers, resuming, and the two engines."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from kraal.recipes.ppo import learner as ppo_learner
from kraal.store.folder import read_policy
from kraal.store.history import read_history
from kraal.training import RunError
from tests.cluster.support import ROOT, gone, loopback_cluster, wait_until
from tests.inline import InlineActor, at_call, inline_engine
from tests.ppo.support import COMMON, collect, learner_for, resume, run

SMALL = "--env_num 3 --sample_batch_steps 16 --epochs 2 --train_batch_size 48 --deterministic"
STEPS = "--total_steps 960"


def assert_same_weights(first, second):
    np.testing.assert_equal(read_policy(first), read_policy(second))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with inline_engine():
        run(folder, f"{SMALL} {STEPS}")
    return folder


@pytest.mark.parametrize(("method", "at"), [("play", 1), ("play", 8), ("get_state", 7)])
def test_a_deterministic_run_does_not_notice_a_lost_worker(tmp_path, unbroken, method, at):
    with inline_engine(at_call(at, method, InlineActor.kill)):
        run(tmp_path, f"{SMALL} {STEPS}")
    assert_same_weights(tmp_path, unbroken)
    ours, theirs = read_history(tmp_path)[-1], read_history(unbroken)[-1]
    assert (ours["actor_restarts"], ours["episodes"]) == (1, theirs["episodes"])


@pytest.mark.parametrize("env_name", ["Pendulum-v1", "PongNoFrameskip-v4"])
def test_a_run_stopped_within_a_rollout_resumes_exactly(tmp_path, monkeypatch, env_name):
    monkeypatch.setattr(ppo_learner, "SLICE_S", 0)
    monkeypatch.setattr("kraal.collect.env_worker.PLAY_S", 0)
    method = "play" if env_name == "Pendulum-v1" else "step"
    flags = f"{SMALL} --env_name {env_name} --actor_num 1 --env_num 1 --total_steps 48"
    flags += " --hidden_size 8"
    with inline_engine():
        run(tmp_path / "unbroken", flags)
    with inline_engine(at_call(21, method, lambda _: signal.raise_signal(signal.SIGTERM))):
        assert run(tmp_path / "broken", flags).steps == 16
        resume(tmp_path / "broken")
    assert_same_weights(tmp_path / "broken", tmp_path / "unbroken")


def test_a_run_resumes_with_another_number_of_workers(tmp_path):
    with inline_engine():
        run(tmp_path, "--env_num 2 --sample_batch_steps 8 --total_steps 64")
        assert resume(tmp_path, "--actor_num 3 --total_steps 100").steps == 64 + 48
    assert read_policy(tmp_path)["standardise.samples"] == 64 + 48


def test_environments_that_cannot_be_restored_are_named(tmp_path, capsys):
    with inline_engine():
        run(tmp_path, f"{SMALL} --env_name tests.probes:Unseeded-v0 --total_steps 1")
        assert resume(tmp_path, "--total_steps 100").steps == 192
    assert "Actor 1 could not restore its environments" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env_name tests.probes:Raises-v0", r"(?s)3 times in a row.*the simulator broke"),
        ("--env_name tests.probes:NanObs-v0", "In actor 0, .* at its step 3 .* NaN"),
        ("--env_name tests.probes:HugeReward-v0 --scale_rewards false", "would overflow"),
        ("--algorithm tests.training.diverging:Ppo", "The loss is inf"),
        ("--actor_num 1 --env_num 1 --sample_batch_steps 1", "a rollout of one step"),
        ("--env_num 60000 --sample_batch_steps 1e9", "largest part is for a rollout"),
    ],
)
def test_a_hopeless_run_stops_with_the_cause(tmp_path, flags, message):
    with inline_engine(), pytest.raises(RunError, match=message):
        run(tmp_path, f"--env_num 2 --total_steps 500 {flags}")


@pytest.mark.skipif(sys.platform != "linux", reason="observations are sent on other systems")
def test_a_worker_shares_memory_needs_no_torch_is_replaced_and_closes(tmp_path, monkeypatch):
    monkeypatch.setenv("CLOSED", str(tmp_path))
    flags = "--env_name tests.ppo.envs:Witness-v0 --actor_num 1 --env_num 2 --normalise_obs false"
    with learner_for(f"{flags} --sample_batch_steps 32") as (learner, (member,)):
        assert not collect(learner).obs.any()
        assert member.submit("step", bytes(16)).get(60)[0] is None
        learner.step()
        os.kill(member._actor._process.pid, signal.SIGKILL)
        while learner.metrics.steps == 64:
            learner.step()
        assert (member.restarts, learner.metrics.steps) == (1, 128)
        pid = member._actor._process.pid
    assert len(list(tmp_path.glob(f"{pid}-*"))) == 2


@pytest.mark.slow
def test_a_killed_run_leaves_nothing_and_resumes_exactly(tmp_path, unbroken):
    flags = f"{COMMON} {SMALL} {STEPS} --checkpoint_interval_s 1e-6".split()
    # It kills itself, since only it knows when it is part of the way through.
    program = """if True:
        import os, sys, psutil
        from kraal.collect.lockstep import Lockstep
        from kraal.recipes.ppo import RECIPE
        from kraal.training import main

        calls, step = [], Lockstep.play
        def fatal(*args, **kwargs):
            calls.append(0)
            if len(calls) == 5:
                print(*(child.pid for child in psutil.Process().children()), file=sys.stderr)
                os.kill(os.getpid(), 9)
            return step(*args, **kwargs)
        Lockstep.play = fatal
        main(RECIPE)
    """
    command = [sys.executable, "-c", program, *flags, "--run_dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.returncode == -signal.SIGKILL, done.stderr
    children = [int(pid) for pid in done.stderr.splitlines()[-1].split()]
    assert len(children) >= 2
    wait_until(lambda: all(map(gone, children)))
    with inline_engine():
        resume(tmp_path)
    assert_same_weights(tmp_path, unbroken)


@pytest.mark.slow
def test_a_cluster_gives_the_same_weights_and_reports_its_time(tmp_path, unbroken):
    with loopback_cluster() as cluster, cluster.connected():
        run(tmp_path, f"{SMALL} {STEPS} --master_address {cluster.address}")
    assert_same_weights(tmp_path, unbroken)
    rows = read_history(tmp_path)
    shares = {key.removesuffix("_share") for row in rows for key, value in row.items() if value}
    assert shares >= {"actor_environment", "actor_transfer", "actor_waiting"}
    assert shares >= {
        "learner_inference",
        "learner_learning",
        "learner_transfer",
        "learner_waiting",
    }
