"""Settings for the shortest of runs, and run folders made without training."""

import io
import json
import pickle
from dataclasses import replace

from kraal.envs import Spaces
from kraal.experiments import _trial_process, schedule, trial
from kraal.store.folder import METRICS, Description, write_description

TINY = {"actor_num": 1, "env_num": 4, "sample_batch_steps": 16, "train_batch_size": 64}
TINY |= {"epochs": 1, "master_address": "local"}


def write_run(folder, scores, recipe="ppo", described=None, **config):
    """`scores` is by step, at 10 steps a second, or is one score at step 10."""
    folder.mkdir(parents=True)
    description = Description(recipe, {"env_name": "Task-v0", "lr": 1} | config, Spaces((1,), 2))
    description = replace(description, **described or {})
    write_description(folder, description)
    rows = (
        {"sample_steps": steps, "elapsed_time_s": steps / 10, "mean_episode_rewards": score}
        | {"steps_per_second": 10, "policy_lag": None, "loss": score and -score}
        for steps, score in (scores if isinstance(scores, dict) else {10: scores}).items()
    )
    (folder / METRICS).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def write_seeds(folder, scores, **config):
    return [write_run(folder / f"s{i}", each, seed=i, **config) for i, each in enumerate(scores)]


class InlineTrial:
    def __init__(self, command, stdout, **options):
        self.stdin, self._report = io.BytesIO(), stdout
        self.stdin.flush = self._train

    def _train(self):
        _, orders = pickle.loads(self.stdin.getvalue())
        _trial_process._train(**pickle.loads(orders).values)
        self._report.write(b"finished")

    def wait(self, timeout=None):
        return 0


def train_trials_inline(replace=setattr):
    """Make sweeps train their trials in this process, which has imported PyTorch already."""
    replace(trial, "Child", InlineTrial)
    replace(schedule, "POLL_S", 0)
