"""Training scores with the default settings, by task and seed.

    python benchmarks/scores.py [--seeds 0 1 2] [--out FOLDER] TASK ...

They depend on steps and not on time, so the machine may be busy. The run folders are kept, for
`kraal plot` and `kraal compare`. Beyond Kraal's extras, the tasks need box2d, minigrid, popgym
and highway-env. A task with an `eval_interval_steps` goes by greedy games, and stops at its target.
"""

import argparse
import contextlib
import functools
import io
import os
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import gymnasium
import numpy as np

import kraal


class ConnectFour(gymnasium.Env):
    """Against a random player, who moves first in half the games. A win pays 1, all else 0."""

    observation_space = gymnasium.spaces.Box(-1, 1, (6, 7), np.int8)
    action_space = gymnasium.spaces.Discrete(7)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.board = np.zeros((6, 7), np.int8)
        if self.np_random.random() < 0.5:
            self.drop(self.np_random.integers(7), -1)
        return self.board.copy(), {}

    def action_masks(self):
        return self.board[-1] == 0

    def drop(self, column, player):
        """Say whether the move wins. An illegal one ends the run."""
        assert self.board[-1, column] == 0, f"Column {column} is full."
        self.board[np.count_nonzero(self.board[:, column]), column] = player
        # One bit for each of the player's pieces, in rows of 8 so that no line wraps round.
        bits = int.from_bytes(np.packbits(self.board == player, axis=1).tobytes())
        return any(bits & bits >> k & bits >> 2 * k & bits >> 3 * k for k in (1, 7, 8, 9))

    def step(self, action):
        over = won = self.drop(action, 1)
        if not over and not self.board.all():
            over = self.drop(self.np_random.choice(np.flatnonzero(self.action_masks())), -1)
        return self.board.copy(), float(won), over or bool(self.board.all()), False, {}


class FlipBits(gymnasium.Env):
    """Turn one row of 15 bits into another, a bit at a time. Each step that fails pays -1."""

    row = gymnasium.spaces.MultiBinary(15)
    observation_space = gymnasium.spaces.Dict({"achieved_goal": row, "desired_goal": row})
    action_space = gymnasium.spaces.Discrete(15)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, 15), dtype=np.int8)
        self.steps = 0
        return {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}, {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = self.compute_reward(self.bits, self.goal, {})
        obs = {"achieved_goal": self.bits.copy(), "desired_goal": self.goal}
        return obs, reward, reward == 0, self.steps == 15, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return float(np.array_equal(achieved, desired)) - 1


def huge_pendulum():
    """Its observations and its rewards are 10,000 times as large."""
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Pendulum-v1"), lambda r: 1e4 * r)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    return gymnasium.wrappers.TransformObservation(env, lambda obs: 1e4 * obs, space)


def lander_episodes(count=50):
    """Those of the controller that comes with the environment."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    env = gymnasium.make("LunarLander-v3").unwrapped
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, MINARI_DATASETS_PATH=folder),
    ):
        import minari

        expert = functools.partial(heuristic, env)
        kraal.evaluate(expert, "LunarLander-v3", count, save_episodes="lander-v0")
        return list(minari.load_dataset("lander-v0"))


def simple_spread():
    from mpe2 import simple_spread_v4

    return simple_spread_v4.parallel_env()


class Task(NamedTuple):
    recipe: str
    env: Any
    steps: int
    target: float
    settings: dict[str, Any] | None = None


SUCCESS = {"info_metrics": ["is_success"]}  # its steps are too dear for evaluations
FEW_STEPS = {"preset": "few-steps", "eval_interval_steps": 10_000}
BONUS = {"exploration_bonus": True}
OFTEN, SELDOM = {"eval_interval_steps": 2_500}, {"eval_interval_steps": 5_000, "eval_episodes": 50}

TASKS = {
    "pong": Task("impala", "PongNoFrameskip-v4", 1_000_000, 18),  # it stops at the target
    "breakout": Task("impala", "BreakoutNoFrameskip-v4", 1_000_000, 80),
    "qbert": Task("impala", "QbertNoFrameskip-v4", 1_000_000, 3850),
    "invaders": Task("impala", "SpaceInvadersNoFrameskip-v4", 1_000_000, 550),
    "lander-impala": Task("impala", "LunarLander-v3", 500_000, 200),
    "pendulum-impala": Task("impala", "Pendulum-v1", 300_000, -250),
    "lander-ppo": Task("ppo", "LunarLander-v3", 500_000, 200),
    "doorkey-ppo": Task("ppo", "minigrid:MiniGrid-DoorKey-5x5-v0", 100_000, 0.9),
    "repeat-ppo": Task("ppo", "popgym:popgym-RepeatPreviousEasy-v0", 200_000, 0.8, {"lstm": True}),
    "repeat-plain": Task("ppo", "popgym:popgym-RepeatPreviousEasy-v0", 200_000, 0.8),
    "spread-ppo": Task("ppo", simple_spread, 300_000, -20),
    "connect-ppo": Task("ppo", ConnectFour, 50_000, 0.9),
    "cheetah-ppo": Task("ppo", "HalfCheetah-v5", 300_000, 3300),
    "cheetah-sac": Task("sac", "HalfCheetah-v5", 100_000, 6200),
    "cheetah-few": Task("sac", "HalfCheetah-v5", 100_000, 7000, FEW_STEPS),
    "hopper-few": Task("sac", "Hopper-v5", 100_000, 2000, FEW_STEPS),
    "cheetah-crossq": Task("sac", "HalfCheetah-v5", 100_000, 6200, {"preset": "crossq"}),
    "hopper-sac": Task("sac", "Hopper-v5", 100_000, 2000),
    "pendulum-sac": Task("sac", "Pendulum-v1", 15_000, -200, {"eval_interval_steps": 1_000}),
    "huge-sac": Task("sac", huge_pendulum, 15_000, -2e6, {"eval_interval_steps": 1_000}),
    "parking-sac": Task("sac", "highway_env:parking-v0", 100_000, 0.9, SUCCESS),
    "bits-dqn": Task("dqn", FlipBits, 100_000, 0.9, SELDOM),
    "lander-dqn": Task("dqn", "LunarLander-v3", 50_000, 200, OFTEN),
    "acrobot-dqn": Task("dqn", "Acrobot-v1", 15_000, -110, OFTEN),
    "pong-dqn": Task("dqn", "PongNoFrameskip-v4", 100_000, 5),
    "breakout-dqn": Task("dqn", "BreakoutNoFrameskip-v4", 100_000, 20),
    "qbert-dqn": Task("dqn", "QbertNoFrameskip-v4", 100_000, 1800),
    "boxing-dqn": Task("dqn", "BoxingNoFrameskip-v4", 100_000, 36),
    "lander-shown": Task(
        "ppo", "LunarLander-v3", 100_000, 200, {"demonstrations": lander_episodes}
    ),
    "doorkey-bonus": Task(
        "ppo", "minigrid:MiniGrid-DoorKey-8x8-v0", 500_000, 0.9, BONUS | {"target_reward": 0.9}
    ),
    "rooms-bonus": Task(
        "ppo",
        "minigrid:MiniGrid-MultiRoom-N4-S5-v0",
        1_000_000,
        0.5,
        BONUS | {"target_reward": 0.5},
    ),
}


def measure(task: Task, seed: int, folder: Path) -> list[str]:
    """Return the steps to the target, the lowest score after it, the last score and CPU time."""
    before = sum(os.times()[:4])
    settings = {"total_steps": task.steps, "seed": seed, "run_dir": folder, **(task.settings or {})}
    if "demonstrations" in settings:
        settings["demonstrations"] = settings["demonstrations"]()
    keys = ["mean_info_is_success" if "info_metrics" in settings else "mean_episode_rewards"]
    if "eval_interval_steps" in settings:
        keys = ["eval_mean_info_is_success", "eval_mean_reward"]

    def score_of(row):
        return next((row[key] for key in keys if key in row), None)

    def stop_at_target(progress):
        counts = progress.metrics["episodes"] >= 20 or "eval_mean_reward" in progress.metrics
        score = score_of(progress.metrics) if keys != ["mean_episode_rewards"] else None
        if counts and score is not None and score >= task.target:
            progress.stop()

    with contextlib.redirect_stdout(io.StringIO()):
        result = kraal.train(task.recipe, task.env, callbacks=stop_at_target, **settings)
    seconds = sum(os.times()[:4]) - before
    rows = [row for row in result.metrics if score_of(row) is not None]
    rows = [row for row in rows if row["episodes"] >= 20 or "eval_mean_reward" in row]
    scores = [score_of(row) for row in rows]
    first = next((i for i, score in enumerate(scores) if score >= task.target), None)
    reached = ["never", ""]
    if first is not None:
        reached = [f"{rows[first]['sample_steps']:,}", f"{min(scores[first:]):.4g}"]
    last = f"{result.score:.4g} at {result.steps:,}"
    if task.env in (ConnectFour, simple_spread):  # 20 short games say little
        mean = kraal.evaluate(result, episodes=300).mean
        random = kraal.evaluate(result, episodes=300, epsilon=1).mean
        last += f"; greedy {mean:.4g}, random {random:.4g}"
    elif task.recipe in ("sac", "dqn"):
        games = kraal.evaluate(result, episodes=30 if task.settings is SUCCESS else 10)
        last += f"; greedy {games.mean:.4g} {games.info or ''}"
    return [*reached, last, f"{seconds:.0f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    options = parser.parse_args()
    print("| Task | Seed | Steps to the target | Lowest after it | Last score | CPU time |")
    print("|---" * 6 + "|")
    for name in options.tasks:
        for seed in options.seeds:
            cells = measure(TASKS[name], seed, options.out / f"{name}-{seed}")
            print(f"| {name} | {seed} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
