"""What the two comparisons with Stable-Baselines3 share: whole runs, timed in this process."""

import io
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from importlib.util import find_spec

from kraal.store.history import read_history
from kraal.training import Recipe, RunSettings, train

ON_THIS_CPU = {"device": "cpu", "master_address": "local"}

if find_spec("stable_baselines3") is None:
    sys.exit("The peer is missing. Run: pip install stable-baselines3")


def as_flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{key}={value}" for key, value in values.items()]


def run_kraal(recipe: Recipe, settings: RunSettings) -> int:
    """Train, and return the number of updates."""
    with tempfile.TemporaryDirectory() as folder:
        outcome = train(recipe, as_flags(settings.model_dump() | {"run_dir": folder}))
        return int(read_history(outcome.run_dir)[-1].get("updates") or 0)


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles, "Ratio")
    print_row(*["---"] * (len(titles) + 1))


def timed(run: Callable[[], object]) -> tuple[object, float]:
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        return run(), time.perf_counter() - start


def race(labels: list[object], *runs: Callable[[], object]) -> tuple[object, ...]:
    """Print each run's time, and the first's over the best of the rest. Return their results."""
    results, seconds = zip(*map(timed, runs), strict=True)
    ratio = seconds[0] / min(seconds[1:])
    print_row(*labels, *(f"{each:.1f} s" for each in seconds), f"{ratio:.2f}")
    return results
