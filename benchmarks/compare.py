"""`make bench`: Kraal and its peers in turn, several times, and the ratios beside the targets.

    make bench ARGS="--parts training calls --rounds 3 --json bench.json"
    make bench ARGS="--parts training --systems rllib 'rllib --runners=1'"

Memory and the time to win at Pong take much longer, and are measured by pong.py.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import venv
from collections import defaultdict
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from figures import Series, tables
from jobs import HERE, BenchmarkError, Rows, job, scratch
from turns import START_LIMIT_S, TURN_S, Workload, one_round, reporting, train_command, training

from kraal.training import available_cores

PEERS = HERE / "peers"
INSTALL_LIMIT_S = 1800
PLAIN_RAY = [
    "RAY_USAGE_STATS_ENABLED=0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0",  # stay on 127.0.0.1
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV=0",
    "RAY_AUTH_MODE=disabled",  # nothing can reach the namespace, and no token is left in ~/.ray
]


def peer_python(name: str) -> Path:
    """The interpreter of a peer's own environment, which is made if missing or out of date."""
    folder, pins = PEERS / f".venv-{name}", PEERS / f"{name}.txt"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text() != pins.read_text():
        print(f"Installing {name} into {folder}. This takes a few minutes, once.", flush=True)
        venv.create(folder, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
        with scratch() as temporary, job([*pip, "--requirement", pins], temporary) as install:
            install.wait_for(lambda: install.ended, "pip had finished", INSTALL_LIMIT_S)
            if install.supervisor.returncode:
                raise install.error("pip failed")
        shutil.copy(pins, installed)
    return python


def loopback_only() -> list[str]:
    """A prefix that runs a command in a network namespace from which nothing can be reached."""
    unshare = ["unshare", "--net"]
    if os.geteuid() != 0:
        unshare.append("--map-root-user")
    prefix = [
        *unshare,
        "sh",
        "-c",
        'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"',
        "-",
    ]
    try:
        subprocess.run([*prefix, "true"], capture_output=True, text=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip()
        raise BenchmarkError(
            "Plain Ray probes cloud metadata addresses, so it runs only in a loopback-only network "
            f"namespace, and none can be made here: {cause}. Use Linux with util-linux and "
            "iproute2, as root or with user namespaces allowed."
        ) from error
    return prefix


def kraal(*flags: str) -> AbstractContextManager[Workload]:
    return training("--preset=parl", *flags)


def cluster(*flags: str) -> AbstractContextManager[Workload]:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    start = f'"$0" -m kraal.cluster start --port {port} && exec "$@"'
    flags = ("--preset=parl", f"--master_address=127.0.0.1:{port}", *flags)
    return training(*flags, launcher=["sh", "-c", start, sys.executable])


def floor() -> AbstractContextManager[Workload]:
    return reporting(sys.executable, PEERS / "floor.py", available_cores())


def sample_factory(*flags: str) -> AbstractContextManager[Workload]:
    return reporting(peer_python("sample_factory"), PEERS / "with_sample_factory.py", *flags)


def rllib(*flags: str) -> AbstractContextManager[Workload]:
    prefix = [*loopback_only(), "env", *PLAIN_RAY]
    return reporting(*prefix, peer_python("rllib"), PEERS / "with_rllib.py", *flags)


SYSTEMS = {start.__name__: start for start in (kraal, cluster, floor, sample_factory, rllib)}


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


def training_speeds(options: argparse.Namespace, results: Results) -> None:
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
            if running.supervisor.returncode:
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


PARTS = {"training": training_speeds, "calls": calls, "start": start}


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
