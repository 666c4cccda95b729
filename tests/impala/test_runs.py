"""The whole application, with real actors."""

import random
import re
from pathlib import Path
from signal import SIGTERM, raise_signal

import numpy as np
import psutil
import pytest

import kraal
import learner
from kraal.store.folder import read_description, read_policy
from kraal.store.history import read_history
from kraal.training import RunError
from tests.cluster.support import gone, wait_until
from tests.impala.support import train_here
from tests.inline import inline_engine
from tests.training.support import saved_steps

KEYS = {
    *("sample_steps", "elapsed_time_s", "steps_per_second", "policy_lag", "actors_alive"),
    *("actor_restarts", "total_loss", "pi_loss", "vf_loss", "entropy", "kl", "lr"),
    *(f"{how}_episode_{what}" for how in ("mean", "min", "max") for what in ("rewards", "steps")),
}


@pytest.mark.slow
def test_cartpole_learns_through_fifty_actor_kills_and_leaves_nothing(tmp_path, monkeypatch):
    rng, step, victims = random.Random(0), learner.Learner.step, []
    others = set(psutil.Process().children())

    def step_and_kill(self):
        steps = self.metrics.steps
        step(self)
        pool = self.stream._pool
        # Five bursts of ten: each hits actors at work, and then their successors as they start.
        # Between bursts every actor must get work done, or their deaths count as one long row.
        recovered = pool.restarts == len(victims) and not any(m._failures for m in pool.members)
        due = len(victims) < min(50, self.metrics.steps // 3000 * 10)
        due = due and (recovered or len(victims) % 10 > 0)
        found = re.match(r"pid (\d+)", rng.choice(pool.members)._actor.location)
        if due and found and int(found[1]) not in victims:
            victims.append(int(found[1]))
            psutil.Process(victims[-1]).kill()
        # Only new steps earn a new line of metrics, and the last line must show every restart.
        if pool.restarts == 50 and self.metrics.steps > steps and self.metrics.reached(100):
            raise_signal(SIGTERM)

    monkeypatch.setattr(learner.Learner, "step", step_and_kill)
    endless = {"target_reward": 1e9, "total_steps": 10**8}  # or it may be solved between bursts
    outcome = train_here(run_dir=tmp_path, env_name="CartPole-v1", actor_num=2, **endless)
    assert outcome.score >= 100  # random play scores 22
    last = read_history(tmp_path)[-1]
    assert last["actor_restarts"] == len(victims) == 50
    assert all(last[key] is not None for key in KEYS)
    assert wait_until(lambda: all(gone(pid) for pid in victims))
    assert set(psutil.Process().children()) <= others
    assert "memfd:kraal" not in Path("/proc/self/maps").read_text()


def test_a_non_finite_loss_stops_the_run_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr("kraal.envs._gymnasium.LARGEST_USUAL", np.inf)  # lets the reward through
    message = r"(is inf|is nan|not finite).*checkpoints are untouched"
    with inline_engine(), pytest.raises(RunError, match=message):
        train_here(
            run_dir=tmp_path,
            env_name="CartPole-v1",
            actor_num=1,
            vf_loss_coeff=1e300,
        )
    assert saved_steps(tmp_path) == 0


@pytest.mark.slow
def test_a_picture_run_keeps_a_network_that_is_not_the_default(tmp_path):
    chosen = {"small_convolutions": False, "onnx_inference": False, "optimizer": "adam"}
    small = {"actor_num": 1, "env_num": 2, "train_batch_size": 40, "learning_starts": 0}
    with inline_engine():
        train_here(run_dir=tmp_path, total_steps=40, **chosen, **small)
        assert kraal.load_policy(tmp_path)(np.zeros((4, 42, 42), np.uint8)) in range(6)
        assert train_here(resume=tmp_path, total_steps=80).steps == 80
    assert chosen.items() <= read_description(tmp_path).config.items()
    assert read_policy(tmp_path)["trunk.0.weight"].shape == (16, 4, 4, 4)
