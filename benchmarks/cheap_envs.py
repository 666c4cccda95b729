"""Kraal's own overhead, where an environment costs next to nothing. It needs an idle machine.

    python benchmarks/cheap_envs.py [PART ...] [--rejax PYTHON] [--other CHECKOUT]

peers    PPO beside a plain loop on the same work, and beside rejax if PYTHON has that.
rows     The seconds of training in which the defaults solve a CartPole of 256 rows.
updates  SAC's and DQN's steps a second, with graphs and without.
busy     The share of its speed that each recipe keeps beside a busy process on every core.
start    A run of 1,024 steps, beside importing PyTorch and Gymnasium.
scores   PPO's time to a score, here and in CHECKOUT. It needs box2d and mujoco.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from jobs import HERE, ROOT, job, scratch
from turns import TURN_S, reporting, speeds, training

from kraal.training import available_cores

TRAIN = ["-m", "kraal", "train"]
LOCAL = ["--master_address=local", "--device=cpu"]
ENDLESS = [*LOCAL, "--target_reward=none"]
OWN = "--env_name=benchmarks.peers.tasks:"
SAME_WORK = (
    f"{OWN}many_cartpoles --optimizer=adam --sample_batch_steps=32 --epochs=2 "
    "--train_batch_size=2048 --dense_layer_norm=false"
).split()
BUSY = {
    "PPO on CartPole": ["ppo"],
    "PPO on a picture and a vector": ["ppo", f"{OWN}PictureAndVector"],
    "IMPALA on Pong": ["impala"],
    "SAC on Pendulum": ["sac", "--learning_starts=5900"],
    "DQN on CartPole": ["dqn", "--learning_starts=5900"],
}
MARKS = {"LunarLander-v3": 200, "Acrobot-v1": -100, "HalfCheetah-v5": 3300}


def kraal(recipe, *flags):
    return training(*ENDLESS, *flags, program=[*TRAIN, recipe])


def peers(options):
    with ExitStack() as stack:
        loads = {"Kraal": kraal("ppo", *SAME_WORK)}
        loads["A plain loop"] = reporting(sys.executable, HERE / "peers" / "plain_ppo.py")
        if options.rejax:
            loads["rejax"] = reporting(options.rejax, HERE / "peers" / "with_rejax.py")
        started = [stack.enter_context(each) for each in loads.values()]
        rounds = np.array([speeds(started, TURN_S) for _ in range(3)])
    for name, own in zip(loads, rounds.T, strict=True):
        print(f"| {name} | {np.median(own):,.0f} steps/s | {np.median(own / rounds[:, 1]):.2f} |")


def last_row(*flags, checkout=ROOT):
    """Train to the end, and return the first and the last line of metrics."""
    with scratch() as folder:
        command = [sys.executable, *TRAIN, *flags, *LOCAL, f"--run_dir={folder / 'run'}"]
        with job(command, folder, checkout=checkout) as running:
            running.wait_for(lambda: running.ended, "it had ended", 1800)
        rows = (folder / "run" / "metrics.jsonl").read_text().splitlines()
        return json.loads(rows[0]), json.loads(rows[-1])


def rows(options):
    for seed in range(3):
        first, last = last_row(
            "ppo", f"{OWN}many_cartpoles", "--target_reward=475", f"--seed={seed}"
        )
        seconds = last["elapsed_time_s"] - first["elapsed_time_s"]
        score, steps = last["mean_episode_rewards"], last["sample_steps"]
        print(f"| seed {seed} | {score:.0f} | {steps:,} steps | {seconds:.1f} s |")


def updates(options):
    for recipe in ("sac", "dqn"):  # an algorithm of the user's gets no graphs
        flags = [recipe, "--learning_starts=5900"]
        with (
            kraal(*flags, f"--algorithm=kraal.algorithms:{recipe.title()}") as plain,
            kraal(*flags) as graphed,
        ):
            rounds = np.array([speeds([plain, graphed], TURN_S) for _ in range(3)])
        without, with_graphs = np.median(rounds, axis=0)
        ratio = np.median(rounds[:, 1] / rounds[:, 0])
        print(f"| {recipe} | {without:.0f} | {with_graphs:.0f} | {ratio:.2f} |")


def busy(options):
    for name, flags in BUSY.items():
        with kraal(*flags) as load, ExitStack() as stack:
            [idle] = speeds([load], 2 * TURN_S)
            for _ in range(available_cores()):
                process = stack.enter_context(
                    subprocess.Popen([sys.executable, "-c", "while 1: 0"])
                )
                stack.callback(process.kill)
            speeds([load], TURN_S)  # it finds out that they are there
            [shared] = speeds([load], 2 * TURN_S)
        print(f"| {name} | {idle:,.0f} | {shared:,.0f} | {shared / idle:.0%} |", flush=True)


def start(options):
    def seconds(*arguments):
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - started

    for recipe in ("ppo", "impala"):
        pairs = []
        for _ in range(3):
            with scratch() as folder:
                flags = [
                    "--env_name=CartPole-v1",
                    "--total_steps=1024",
                    f"--run_dir={folder / 'run'}",
                ]
                pairs.append(
                    (seconds("-c", "import torch, gymnasium"), seconds(*TRAIN, recipe, *flags))
                )
        imports, run = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {recipe} | {imports:.2f} s | {run:.2f} s | {run - imports:.2f} s more |")


def scores(options):
    for env, mark in MARKS.items():
        found = {options.other: [], ROOT: []}
        for seed in range(3):
            for checkout, results in found.items():
                flags = [f"--env_name={env}", f"--target_reward={mark}", f"--seed={seed}"]
                last = last_row("ppo", *flags, checkout=checkout)[1]
                results.append((last["sample_steps"], last["elapsed_time_s"]))
        (steps, time_s), (own_steps, own_s) = (np.mean(each, axis=0) for each in found.values())
        cells = f"{steps:,.0f} in {time_s:.1f} s | {own_steps:,.0f} in {own_s:.1f} s"
        print(f"| {env} | {cells} | {own_steps / steps:.2f} | {own_s / time_s:.2f} |", flush=True)


PARTS = {part.__name__: part for part in (peers, rows, updates, busy, start, scores)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--rejax", metavar="PYTHON")
    parser.add_argument("--other", type=lambda path: Path(path).resolve(), metavar="CHECKOUT")
    arguments = parser.parse_args()
    if "scores" in arguments.parts and arguments.other is None:
        parser.error("scores needs --other")
    for part in arguments.parts:
        print(f"{part}:", flush=True)
        PARTS[part](arguments)
