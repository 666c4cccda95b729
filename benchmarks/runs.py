"""Timing `python train.py` once it is under way."""

import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def steady_speed(flags: list[str], seconds: float, settle_steps: int) -> float:
    """Return steps/s over `seconds`, starting after `settle_steps`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "train.py", *flags, "--master_address=local"]
        command += [f"--run_dir={folder}", "--log_metrics_interval_s=0.1"]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as process:
            try:
                rows: list[dict[str, float]] = []
                while not rows or rows[-1]["elapsed_time_s"] - rows[0]["elapsed_time_s"] < seconds:
                    if process.poll() is not None:
                        sys.exit(f"Training ended early, with status {process.returncode}.")
                    time.sleep(2)
                    rows = [row for row in _rows(folder) if row["sample_steps"] >= settle_steps]
            finally:
                process.send_signal(signal.SIGTERM)
    # A fitted slope, since steps arrive in bursts and the two end points alone would be noisy.
    times, steps = ([row[key] for row in rows] for key in ("elapsed_time_s", "sample_steps"))
    return statistics.linear_regression(times, steps).slope


def _rows(folder: str) -> list[dict[str, float]]:
    path = Path(folder, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]
