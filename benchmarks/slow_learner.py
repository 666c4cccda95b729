"""Memory and policy lag on Pong, minute by minute, with every update taking ten times as long."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import atari_agent
import learner
import train
from kraal import training
from kraal.store.history import read_history

SLOWDOWN = 10


def memory_mb() -> float:
    """Return the proportional set size of this process and its actors."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    learn, memory = atari_agent.AtariAgent.learn, {}

    def learn_slowly(*args: Any) -> dict[str, float]:
        start = time.thread_time()
        losses = learn(*args)
        time.sleep((SLOWDOWN - 1) * (time.thread_time() - start))
        return losses

    class Watched(learner.Learner):
        def __init__(self, run: training.Run) -> None:
            super().__init__(run)
            self.run = run

        def step(self) -> None:
            super().step()
            memory[self.metrics.steps] = memory_mb()
            if self.metrics.elapsed_s > 60 * minutes:
                self.run.finished = f"{minutes:g} minutes have passed"

    atari_agent.AtariAgent.learn, learner.Learner = learn_slowly, Watched
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--learning_starts=0", "--master_address=local", "--log_metrics_interval_s=60"]
        training.train(train.RECIPE, [*flags, f"--run_dir={folder}"])
        print("minute    steps   lag   memory (MB)")
        for row in read_history(Path(folder)):
            steps, minute = row["sample_steps"], row["elapsed_time_s"] / 60
            print(f"{minute:6.1f} {steps:8} {row['policy_lag']:5.1f} {memory[steps]:8.0f}")


if __name__ == "__main__":
    main()
