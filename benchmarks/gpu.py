"""What a GPU and many cores give: graphs, bfloat16, more actors, and the time to solve Pong.

    python benchmarks/gpu.py [--device cuda] [--seconds S] [--only NAME ...]

Each figure is from a whole training run in a process of its own. A speed is taken over the run's
second half, when every actor has started and every graph has been captured.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from jobs import Rows

from kraal.training import available_cores

PONG = "--env_name PongNoFrameskip-v4"
UPDATES = {
    "IMPALA": f"impala {PONG}",
    "IMPALA, LSTM": f"impala {PONG} --lstm",
    "IMPALA, residual": f"impala {PONG} --encoder residual --inference learner",
    "PPO": f"ppo {PONG}",
    "SAC": "sac --env_name Pendulum-v1 --learning_starts 200",
}


def train(flags, args, finished):
    """Return the rows of metrics up to the one at which `finished(rows)`, or the run's end."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, "-m", "kraal", "train", *flags.split(), "--run_dir", folder]
        command += ["--device", args.device, "--master_address", "local"]
        command += ["--log_metrics_interval_s", "1"]
        metrics, rows = Rows(Path(folder, "metrics.jsonl")), []
        with subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                while process.poll() is None and not finished(rows):
                    time.sleep(0.5)
                    rows += metrics.new()
                failed = process.poll()
                rows += metrics.new()
            finally:
                process.terminate()
        output.seek(0)
        text = output.read()
    if failed:
        sys.exit(f"kraal train {flags} failed:\n{text}")
    for line in text.splitlines():
        if "without CUDA graphs" in line:
            print(f"  {line}")
    return rows


def speed(flags, args, counted="sample_steps"):
    def finished(rows):
        return rows and rows[-1]["elapsed_time_s"] - rows[0]["elapsed_time_s"] >= args.seconds

    rows = train(f"{flags} --total_steps {10**9} --target_reward {10**9}", args, finished)
    half = (rows[0]["elapsed_time_s"] + rows[-1]["elapsed_time_s"]) / 2
    first, last = [row for row in rows if row["elapsed_time_s"] <= half][-1], rows[-1]
    return (last[counted] - first[counted]) / (last["elapsed_time_s"] - first["elapsed_time_s"])


def graphs(args):
    for name, flags in UPDATES.items():
        plain, graphed = (speed(f"{flags} --cuda_graphs {on}", args, "updates") for on in (0, 1))
        print(f"{name}: {graphed:,.0f} updates/s with graphs, {graphed / plain:.2f} times without")


def precision(args):
    flags = UPDATES["IMPALA, residual"]
    full, short = (speed(f"{flags} --precision {each}", args) for each in ("float32", "bfloat16"))
    print(f"Residual network: {short:,.0f} steps/s in bfloat16, {short / full:.2f} times float32")


def acting(args):
    for inference in ("actors", "learner"):
        flags = f"impala {PONG} --inference {inference} --env_num 8 --learning_starts {10**9}"
        counts = [count for count in (1, 2, 4, 8, 16, 32, 64) if count <= available_cores()]
        speeds = [speed(f"{flags} --actor_num {count}", args) for count in counts]
        for count, each in zip(counts, speeds, strict=True):
            figures = f"{each:,.0f} steps/s, {each / (count * speeds[0]):.0%} of linear"
            print(f"{count} actors, inference on the {inference}: {figures}")


def pong(args):
    last = train(f"impala {PONG} --target_reward 18", args, lambda rows: False)[-1]
    print(
        f"Pong: {last['mean_episode_rewards']:+.1f} after {last['sample_steps']:,} steps "
        f"and {last['elapsed_time_s']:.0f} s"
    )


def main():
    parts = {each.__name__: each for each in (graphs, precision, acting, pong)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--seconds", type=float, default=10, help="for each speed")
    parser.add_argument("--only", nargs="+", choices=parts, default=[*parts])
    args = parser.parse_args()
    if args.device != "cpu" and not torch.cuda.is_available():
        print("The GPU benchmarks are skipped, since PyTorch sees no GPU.")
        return
    name = "no GPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    print(f"{available_cores()} cores, {name}, PyTorch {torch.__version__}")
    for part in args.only:
        parts[part](args)


if __name__ == "__main__":
    main()
