"""`make bench`: Kraal and its peers in turn, several times, and the ratios beside the targets.

    make bench ARGS="--parts training calls --rounds 3 --json bench.json"
    make bench ARGS="--parts training --systems rllib 'rllib --runners=1'"

Memory and the time to win at Pong take much longer, and are measured by pong.py.
"""

import argparse
import json
import shlex
import signal
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from figures import Series, tables
from jobs import HERE, BenchmarkError, Rows, job, scratch
from systems import SYSTEMS
from turns import START_LIMIT_S, TURN_S, one_round, train_command


class Results:
    """Saved at each change, so that whatever ends the benchmark loses nothing."""

    def __init__(self, path: Path | None) -> None:
        self.figures: dict[str, Series] = defaultdict(list)
        self.failures: dict[str, str] = {}
        self._path = path

    def add_round(self, figures: dict[str, float | None]) -> None:
        for name, value in figures.items():
            self.figures[name].append(value)
        shown = (f"{name} {value:,.5g}" for name, value in figures.items() if value is not None)
        print("  " + "; ".join(shown), flush=True)
        self._save()

    def fail(self, name: str, error: Exception) -> None:
        self.failures[name] = str(error)
        print(f"  {name} failed. {error}", file=sys.stderr, flush=True)
        self._save()

    def _save(self) -> None:
        if self._path is not None:
            saved = {"rounds": self.figures, "failures": self.failures}
            self._path.write_text(json.dumps(saved, indent=2) + "\n")


def training(options: argparse.Namespace, results: Results) -> None:
    with ExitStack() as stack:
        workloads = {}
        for system in options.systems:
            name, *flags = shlex.split(system)
            start = time.monotonic()
            try:
                workloads[f"{system}, steps/s"] = stack.enter_context(SYSTEMS[name](*flags))
                print(f"  {system} is warm after {time.monotonic() - start:.0f} s", flush=True)
            except BenchmarkError as error:
                results.fail(system, error)
        for _ in range(options.rounds if workloads else 0):
            rates = one_round([*workloads.values()], options.seconds)
            results.add_round(dict(zip(workloads, rates, strict=True)))
        for name, workload in workloads.items():
            if workload.failure:
                results.fail(name, workload.failure)


def calls(options: argparse.Namespace, results: Results) -> None:
    with scratch() as folder:
        rows = folder / "calls.jsonl"
        command = [sys.executable, HERE / "remote_calls.py", "--rounds", options.rounds]
        with job([*command, "--jsonl", rows], folder) as running:
            try:
                limit_s = START_LIMIT_S + 15 * options.rounds
                running.wait_for(lambda: running.ended, "its last round", limit_s)
            finally:
                for row in Rows(rows).new():
                    results.add_round(row)
            if running.keeper.returncode:
                raise running.error("It failed")


def seconds_to_first_update() -> float:
    with scratch() as folder:
        rows, start = Rows(folder / "run" / "metrics.jsonl"), time.perf_counter()
        with job(train_command(folder), folder) as running:
            running.wait_for(
                lambda: any(row.get("updates") for row in rows.new()), "an update", START_LIMIT_S
            )
            return time.perf_counter() - start


def start(options: argparse.Namespace, results: Results) -> None:
    for _ in range(options.rounds):
        results.add_round({"start to first update, s": seconds_to_first_update()})


PARTS = {part.__name__: part for part in (training, calls, start)}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    parser.add_argument(
        "--systems",
        nargs="+",
        default=[*SYSTEMS],
        help=f"any of {', '.join(SYSTEMS)}; quote one together with flags for it",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--seconds", type=float, default=15, help="for each system in each round of training"
    )
    parser.add_argument("--json", type=Path, help="write every round's figures to this file")
    options = parser.parse_args()
    if unknown := [each for each in options.systems if each.partition(" ")[0] not in SYSTEMS]:
        parser.error(f"there is no system {unknown[0]!r}. Choose from {', '.join(SYSTEMS)}")
    if options.rounds < 1 or options.seconds < TURN_S:
        parser.error(f"ask for at least one round, of at least {TURN_S:g} seconds")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}. Create it first")
    return options


def main() -> int:
    options = parse()
    results = Results(options.json)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for part in options.parts:
            print(f"Measuring: {part}", flush=True)
            try:
                PARTS[part](options, results)
            except BenchmarkError as error:
                results.fail(part, error)
    except KeyboardInterrupt:
        results.fail("the benchmark", BenchmarkError("It was interrupted."))
    print(f"\n{tables(results.figures)}")
    if results.failures:
        print(f"\nFailed, as reported above: {'; '.join(results.failures)}")
    return bool(results.failures)


if __name__ == "__main__":
    sys.exit(main())
