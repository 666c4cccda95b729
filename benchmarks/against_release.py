"""This checkout against an earlier commit, on the same work.

    python benchmarks/against_release.py [--commit 0a3a65c] [--rounds 3] [CASE ...]

Whole runs of the two alternate, each in a new process and with the same settings. The table gives
the median over the rounds of this checkout's time over the other's, on the clock and in CPU time.
"""

import argparse
import io
import os
import resource
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HERE = "--master_address local --device cpu --target_reward none --run_dir {folder}"
PPO = "--actor_num 2 --lr 1e-3 --clip_value true --train_batch_size 256"
SAME_PPO = "--optimizer adam --dense_layer_norm false"
STEPS = """
import numpy as np
from kraal.envs import EnvOptions, make_envs
envs = make_envs(EnvOptions.from_config({{"env_name": "{}", "encoding": 2}}), 16, seed=0)
shape = (6000, 16, envs.spaces.act_dim)
for actions in np.zeros(shape, np.float32) if envs.spaces.continuous else np.zeros(shape[:2], int):
    envs.step(actions)
"""
# Each case's arguments to Python, and flags that make this checkout do the earlier one's work.
CASES = {
    "pong": (
        f"train.py --total_steps 32000 --sample_batch_steps 20 --train_batch_size 160 {HERE}",
        "--replay_size 0 --normalise_steps 200000",
    ),
    "pong-defaults": (f"train.py --total_steps 32000 {HERE}", ""),
    "ppo-cartpole": (
        f"-m kraal train ppo --total_steps 81920 {HERE} {PPO} --env_num 16 "
        "--sample_batch_steps 32 --epochs 4",
        SAME_PPO,
    ),
    "ppo-cartpole-defaults": (f"-m kraal train ppo --total_steps 81920 {HERE}", ""),
    "ppo-pendulum": (
        f"-m kraal train ppo --env_name Pendulum-v1 --total_steps 81920 {HERE} {PPO} --env_num 8 "
        "--sample_batch_steps 128 --epochs 10",
        SAME_PPO,
    ),
    "sac": (f"-m kraal train sac --total_steps 9000 {HERE}", ""),
    "sac-sb3": (f"-m kraal train sac --preset sb3 --total_steps 1300 {HERE}", ""),
    "step-cartpole": (["-c", STEPS.format("CartPole-v1")], ""),
    "step-pendulum": (["-c", STEPS.format("Pendulum-v1")], ""),
}


def timed(tree: Path, arguments: list[str]) -> tuple[float, float]:
    """Return seconds on the clock and of CPU time, the actors' included."""
    with tempfile.TemporaryDirectory() as folder:
        words = [word.replace("{folder}", folder) for word in arguments]
        environ = os.environ | {"PYTHONPATH": str(tree / "src")}
        started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [sys.executable, *words], cwd=tree, env=environ, check=True, capture_output=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - started, sum(after[:2]) - sum(before[:2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--commit", default="0a3a65c")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    archive = subprocess.check_output(["git", "archive", options.commit], cwd=ROOT)
    with tempfile.TemporaryDirectory() as earlier, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(earlier, filter="data")
        subprocess.run(
            [sys.executable, "-m", "compileall", "-q", earlier, ROOT / "src"], check=True
        )
        print(f"| Case | {options.commit} | This checkout | Ratio | Ratio of CPU time |")
        print("|---" * 5 + "|")
        for name in options.cases or CASES:
            command, same_work = CASES[name]
            words = command.split() if isinstance(command, str) else command
            pairs = [
                (timed(Path(earlier), words), timed(ROOT, words + same_work.split()))
                for _ in range(options.rounds)
            ]
            seconds = [statistics.median(pair[side][0] for pair in pairs) for side in (0, 1)]
            ratios = [statistics.median(new[k] / old[k] for old, new in pairs) for k in (0, 1)]
            cells = [name, *(f"{each:.1f} s" for each in seconds), *(f"{r:.2f}" for r in ratios)]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
