"""One long, slow run of each recipe, to see whether memory grows. Run it as `soak.py memory`."""

import json
import multiprocessing
import os
import statistics
import time
from contextlib import suppress
from pathlib import Path

import gymnasium
import psutil

COMMON = {
    "master_address": "local",
    "actor_num": 2,
    "env_num": 2,
    "total_steps": 10**9,
    "target_reward": 1e9,
    "checkpoint_interval_s": 20,
    "log_metrics_interval_s": 2,
}
EVALUATED = {"eval_interval_steps": 4000, "eval_episodes": 2, "max_episode_steps": 50}
RECIPES = {
    "impala": EVALUATED | {"env": "soak_hour:slow_cart_pole", "train_batch_size": 80},
    "ppo": EVALUATED | {"env": "soak_hour:slow_cart_pole", "epochs": 2},
    "sac": EVALUATED
    | {"env": "soak_hour:slow_pendulum", "replay_size": 5000, "updates_per_step": 0.025}
    | {"hidden_size": 32, "train_batch_size": 32},
    "apex": {"replay_mb": 2, "sample_batch_actions": 100, "log_metrics_interval_steps": 100}
    | {"hidden_size": 16, "state_size": 8, "max_agents": 2, "env_num": 8, "optimizer": "adam"},
}
SAMPLE_S, KILL_S = 20, 240


class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.025)
        return self.env.step(action)


def slow_cart_pole() -> gymnasium.Env:
    return Slow(gymnasium.make("CartPole-v1"))


def slow_pendulum() -> gymnasium.Env:
    return Slow(gymnasium.make("Pendulum-v1"))


def train(recipe: str, folder: Path) -> None:
    import kraal

    log = os.open(folder.with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1), os.dup2(log, 2)
    pause = [lambda progress: time.sleep(2)] if recipe == "apex" else []  # its game cannot sleep
    with suppress(kraal.RunError):
        kraal.train(recipe, run_dir=folder, callbacks=pause, **COMMON | RECIPES[recipe])


def measure(driver: psutil.Process) -> dict[str, float]:
    others = 0
    for child in driver.children(recursive=True):
        with suppress(psutil.Error):
            others += child.memory_info().rss
    return {
        "driver_mb": driver.memory_info().rss / 1e6,
        "actors_mb": others / 1e6,
        "descriptors": driver.num_fds(),
        "threads": driver.num_threads(),
    }


def main(folder: Path, minutes: float) -> None:
    """Only the newest actor is ever killed, so the other one and the replay live throughout."""
    spawn = multiprocessing.get_context("spawn")
    runs = {name: spawn.Process(target=train, args=[name, folder / name]) for name in RECIPES}
    for run in runs.values():
        run.start()
    drivers = {name: psutil.Process(run.pid) for name, run in runs.items()}
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in runs}
    try:
        for turn in range(1, int(minutes * 60 / SAMPLE_S) + 1):
            time.sleep(SAMPLE_S)
            for name, driver in drivers.items():
                samples[name].append(measure(driver))
                if turn % (KILL_S // SAMPLE_S) == 0:
                    max(driver.children(recursive=True), key=psutil.Process.create_time).kill()
            (folder / "samples.json").write_text(json.dumps(samples))
    finally:
        for run in runs.values():
            run.terminate()
            run.join()
    for name, rows in samples.items():
        last = json.loads((folder / name / "metrics.jsonl").read_text().splitlines()[-1])
        print(name, {key: last[key] for key in ("sample_steps", "updates", "actor_restarts")})
        sixth = max(1, len(rows) // 6)
        for key in rows[0]:
            parts = (rows[i * sixth : (i + 1) * sixth] for i in range(len(rows) // sixth))
            medians = (statistics.median(row[key] for row in part) for part in parts)
            print(f"  {key:12}", *(f"{median:8.1f}" for median in medians))
