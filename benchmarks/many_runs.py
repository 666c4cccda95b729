"""Time `kraal.compare` on 10 and on 100 runs, among which one is missing and one half-written."""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path

import kraal
from kraal.store.folder import CONFIG, METRICS

COUNTS, ROWS, MOST_RATIO = (10, 100), 200, 12
# How a run's index becomes its settings and its seed.
LAYOUTS = {
    "5 seeds a setting": lambda index: divmod(index, 5),
    "2 settings": lambda index: divmod(index, 2)[::-1],
    "1 seed a setting": lambda index: (index, 0),
}


def copy_run(model: Path, folder: Path, setting: int, seed: int) -> Path:
    """Write a run with the settings and the keys of a real one, and scores drawn at random."""
    folder.mkdir(parents=True)
    described = json.loads((model / CONFIG).read_bytes())
    described["config"] |= {"lr": 1e-4 * (1 + setting), "seed": seed, "total_steps": 1000 * ROWS}
    (folder / CONFIG).write_text(json.dumps(described))
    last = json.loads((model / METRICS).read_text().splitlines()[-1])
    with (folder / METRICS).open("w") as file:
        for row in range(1, ROWS + 1):
            own = {"sample_steps": 1000 * row, "elapsed_time_s": row, "episodes": 100 * row}
            own["mean_episode_rewards"] = row * random.uniform(0.5, 1.5)
            print(json.dumps(last | own), file=file)
    return folder


def cpu_seconds(runs: list[Path], faulty: list[Path]) -> float:
    began = time.process_time()
    comparison = kraal.compare(runs + faulty, target=ROWS / 2)
    shown = str(comparison)
    seconds = time.process_time() - began
    assert sum(row["runs"] for row in comparison) == len(runs)
    assert all(f"Skipped {folder}" in shown for folder in faulty)
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, ratios = parser.parse_args().repeats, []
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        model = home / "model"
        kraal.train("ppo", "CartPole-v1", actor_num=1, total_steps=5000, run_dir=model)
        half = copy_run(model, home / "half", 0, 0)
        (half / METRICS).write_text('{"sample_steps": 10')
        faulty = [half, home / "missing"]
        print(f"\n{'':20}{COUNTS[0]:6} runs{COUNTS[1]:6} runs   ratio")
        for title, place in LAYOUTS.items():
            runs = [copy_run(model, home / title / str(i), *place(i)) for i in range(max(COUNTS))]
            turns = [[cpu_seconds(runs[:n], faulty) for n in COUNTS] for _ in range(repeats)]
            few, many = map(min, zip(*turns, strict=True))
            ratios.append(many / few)
            print(f"{title:20}{1000 * few:8.0f} ms{1000 * many:8.0f} ms{ratios[-1]:8.1f}")
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
