"""Compare PyTorch and Paddle, with and without oneDNN, on the Pong network and one CPU thread."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

import impala_config
import parl
from kraal.models import backend

PADDLE = {"PARL_BACKEND": "paddle"}
VARIANTS = {
    "PyTorch": {"PARL_BACKEND": "torch"},
    "Paddle": PADDLE,
    "Paddle, oneDNN flag": PADDLE | {"FLAGS_use_onednn": "1", "FLAGS_use_mkldnn": "1"},
    # The MKL inside Paddle's wheel uses AVX2 on AMD processors only when told to.
    "Paddle, MKL_DEBUG_CPU_TYPE=5": PADDLE | {"MKL_DEBUG_CPU_TYPE": "5"},
}
ACTIONS, ACTING_ROWS, LEARNING_ROWS = 6, 8, 200


def cpu_seconds(work: Callable[[], object], budget_s: float) -> float:
    """Return the median CPU time of a call, after one to warm up."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget_s:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def measure(preset: str | None, budget_s: float) -> dict[str, float]:
    backend(parl.get_backend()).prepare("cpu", threads=1, seed=0)
    from atari_agent import AtariAgent

    config = impala_config.config | impala_config.presets.get(preset or "", {})
    shape = (4, config["env_dim"], config["env_dim"])
    agent, rng = AtariAgent.build(config, shape, ACTIONS), np.random.default_rng(0)
    obs = rng.integers(256, size=(LEARNING_ROWS, *shape), dtype=np.uint8)
    actions, logits = agent.sample(obs)
    batch = {
        "obs": obs,
        "actions": actions,
        "behaviour_logits": logits,
        "rewards": rng.normal(size=LEARNING_ROWS),
        "dones": np.zeros(LEARNING_ROWS, bool),
    }
    return {
        "act": cpu_seconds(lambda: agent.sample(obs[:ACTING_ROWS]), budget_s) / ACTING_ROWS,
        "learn": cpu_seconds(lambda: agent.learn(batch, 1e-4, -0.01), budget_s) / LEARNING_ROWS,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=list(impala_config.presets))
    parser.add_argument("--seconds", type=float, default=1.0, help="for each figure")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options.preset, options.seconds)))
        return
    results = {}
    for name, variables in VARIANTS.items():
        command = [sys.executable, "-W", "ignore", __file__, "--child", *sys.argv[1:]]
        printed = subprocess.check_output(command, env=os.environ | variables)
        results[name] = json.loads(printed.splitlines()[-1])
        figures = (
            f"{work} {1000 * cost:.3f} ms a sample ({cost / results['PyTorch'][work]:.1f}x)"
            for work, cost in results[name].items()
        )
        print(f"{name:30}", *figures, sep="  ", flush=True)


if __name__ == "__main__":
    main()
