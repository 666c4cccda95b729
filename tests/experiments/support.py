"""Run folders made without training."""

import json

from kraal.envs import Spaces
from kraal.training.folder import METRICS, Description, write_description


def write_run(folder, scores, recipe="ppo", **config):
    """`scores` is by step, at 10 steps a second, or is one score at step 10."""
    folder.mkdir(parents=True)
    description = Description(recipe, {"env_name": "Task-v0", "lr": 1} | config, Spaces((1,), 2))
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
