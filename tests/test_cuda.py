"""Every recipe with its learner on a GPU. These are skipped where there is none."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from kraal.pathfinding.curriculum import Level
from kraal.pathfinding.update import QLearning
from kraal.store.history import read_history
from tests.apex.support import SMALL_DHC, System
from tests.cluster.support import ROOT
from tests.impala.support import learner_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = "cuda"
PONG = "--env_name PongNoFrameskip-v4"


def train(flags, device):
    command = [sys.executable, "-m", "kraal", "train", *flags.split()]
    command += ["--device", device, "--master_address", "local"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Learner: {device}" in done.stdout
    assert "without CUDA graphs" not in done.stdout


@pytest.mark.parametrize(
    ("recipe", "flags", "steps"),
    [
        ("impala", "--env_name CartPole-v1", 2000),
        ("impala", f"{PONG} --env_num 4", 2000),
        ("impala", f"{PONG} --env_num 4 --lstm", 2000),
        ("impala", f"{PONG} --env_num 4 --encoder residual --inference learner --lstm", 2000),
        ("ppo", "--env_name CartPole-v1", 2000),
        ("ppo", "--env_name CartPole-v1 --core gru", 2000),
        ("ppo", f"{PONG} --env_num 2", 1000),
        ("sac", "--learning_starts 300", 500),
        ("sac", "--learning_starts 300 --preset crossq", 500),
        ("apex", "--sample_batch_actions 200 --learning_starts 200 --env_num 4", 3000),
        (
            "apex",
            "--preset dhc --learning_starts 200 --train_batch_sequences 4 --hidden_size 8",
            1600,
        ),
    ],
)
def test_a_run_trains_and_resumes_on_the_gpu_and_then_on_the_cpu(tmp_path, recipe, flags, steps):
    start = f"{recipe} {flags} --actor_num 2 --run_dir {tmp_path}"
    resume = f"{recipe} --resume {tmp_path}"
    before = {}
    for sitting, (how, device) in enumerate([(start, GPU), (resume, GPU), (resume, "cpu")], 1):
        train(f"{how} --total_steps {sitting * steps}", device)
        assert read_history(tmp_path)[-1]["sample_steps"] >= sitting * steps
        weights = load_file(tmp_path / "policy.safetensors")
        assert all(np.isfinite(array).all() for array in weights.values())
        assert any(not np.array_equal(weights[k], before.get(k)) for k in weights if "bias" in k)
        before = weights


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_learners_share_a_run(tmp_path):
    train(f"impala {PONG} --learner_num 2 --total_steps 5000 --run_dir {tmp_path}", GPU)
    assert read_history(tmp_path)[-1]["updates"] > 0


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_impala_lowers_its_loss_as_on_the_cpu(optimizer):
    losses, unroll = [], None
    for device in ("cpu", GPU):  # there, the last four updates replay a graph
        learner = learner_for("CartPole-v1", 8, 32, optimizer=optimizer, device=device)
        unroll = unroll or learner.next_unroll()
        batch = learner.batch_of(learner.batcher.prepare(unroll))
        losses.append([float(learner.algorithm.update(batch, 1e-3)["vf_loss"]) for _ in range(7)])
    assert losses[0][-1] < 0.99 * losses[0][0]
    assert losses[1] == pytest.approx(losses[0], rel=5e-3)


@pytest.mark.parametrize("changes", [{}, SMALL_DHC], ids=["dense", "conv"])
def test_apex_gives_the_priorities_that_the_cpu_gives(changes):
    system = System(**changes | {"train_batch_sequences": 16})
    system.replay.add(system.episodes([Level(3, 8)], 8))
    batch = system.replay.sample()
    on_gpu = QLearning(system.settings, GPU)
    on_gpu.set_state(system.algorithm.get_state())
    expected = system.algorithm.update(batch, 1e-3).priorities
    assert on_gpu.update(batch, 1e-3).priorities == pytest.approx(expected, rel=0.01, abs=1e-3)
