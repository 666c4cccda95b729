"""`python train.py` on Pong, as a user runs it. It belongs to the quick tier."""

import json
import math
import subprocess
import sys
from pathlib import Path

import gymnasium

import kraal

ROOT = Path(__file__).parents[1]


def test_train_py_trains_on_pong_and_leaves_a_policy_that_plays(tmp_path):
    flags = ["--total_steps=1000", "--learning_starts=200", f"--run_dir={tmp_path}"]
    done = subprocess.run(
        [sys.executable, "train.py", *flags], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["sample_steps"] >= 1000 and last["updates"] > 0
    assert math.isfinite(last["total_loss"]) and last["actor_restarts"] == 0
    policy = kraal.load_policy(tmp_path)
    with gymnasium.make("ale_py:PongNoFrameskip-v4") as env:
        assert policy.act(env.reset(seed=0)[0]) in env.action_space
