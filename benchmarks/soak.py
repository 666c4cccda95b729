"""Whether runs survive: `faults` kills, stops and hangs at random, and `memory` runs for an hour.

Both need Linux, and use the local engine. The exit status of `faults` is 1 if any check failed.
"""

import argparse
import json
import multiprocessing
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import gymnasium
import psutil
from jobs import Rows

COMMON = {
    "run_dir": "run",
    "auto_resume": True,
    "master_address": "local",
    "actor_num": 2,
    "env_num": 2,
    "hidden_size": 8,
    "total_steps": 10**9,
    "target_reward": 1e9,
    "log_metrics_interval_s": 0.2,
    "checkpoint_interval_s": 0.8,
}
GAMES = {"wrappers": ["soak:Slow"], "max_episode_steps": 10, "sample_batch_steps": 8}
EVAL_STEPS = 100
GAMES |= {"eval_interval_steps": EVAL_STEPS, "eval_episodes": 1}
RECIPES = {
    "impala": GAMES | {"env_name": "CartPole-v1", "train_batch_size": 48},
    "ppo": GAMES | {"epochs": 1},
    "sac": GAMES
    | {"learning_starts": 32, "updates_per_step": 0.02, "replay_size": 500, "train_batch_size": 8},
    "apex": {"state_size": 4, "max_agents": 2, "optimizer": "adam", "replay_mb": 1}
    | {"sample_batch_actions": 10, "max_episode_steps": 5, "learning_starts": 10}
    | {"train_batch_sequences": 4, "replay_ratio": 0.5},
}
SIGNALS = {"kill": signal.SIGKILL, "stop": signal.SIGTERM, "hang": signal.SIGSTOP}
STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
TIMEOUT_S, STOP_S, PATIENCE_S = 2, 10, 120
NEW_RUN_SHARE, FRESH_PROCESS_SHARE = 0.15, 0.02

# The runs of `memory`.
LONG_COMMON = {
    "master_address": "local",
    "actor_num": 2,
    "env_num": 2,
    "total_steps": 10**9,
    "target_reward": 1e9,
    "checkpoint_interval_s": 20,
    "log_metrics_interval_s": 2,
}
EVALUATED = {"eval_interval_steps": 4000, "eval_episodes": 2, "max_episode_steps": 50}
LONG_RECIPES = {
    "impala": EVALUATED | {"env": "soak:slow_cart_pole", "train_batch_size": 80},
    "ppo": EVALUATED | {"env": "soak:slow_cart_pole", "epochs": 2},
    "sac": EVALUATED
    | {"env": "soak:slow_pendulum", "replay_size": 5000, "updates_per_step": 0.025}
    | {"hidden_size": 32, "train_batch_size": 32},
    "apex": {"replay_mb": 2, "sample_batch_actions": 100, "log_metrics_interval_steps": 100}
    | {"hidden_size": 16, "state_size": 8, "max_agents": 2, "env_num": 8, "optimizer": "adam"},
}
SAMPLE_S, KILL_S = 20, 240

_lock = threading.Lock()


class CheckFailedError(Exception):
    pass


def require(condition: object, claim: str) -> None:
    if not condition:
        raise CheckFailedError(claim)


def gone(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Lane:
    """One recipe's runs, one after another. Each command ends by a fault, and the next resumes."""

    def __init__(self, recipe: str, home: Path, seed: int, callbacks: bool) -> None:
        self.callbacks = callbacks
        self.recipe, self.home, self.rng = recipe, home, random.Random(f"{recipe}{seed}")
        self.faults: Counter[tuple[str, str]] = Counter()
        self.commands = 0
        self.stop_times: list[float] = []
        self.failures: list[str] = []
        self._new_run()

    def _new_run(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"{self.recipe}-", dir=self.home))
        self.run, self.saved = self.folder / "run", -1
        self.deterministic = self.recipe != "apex" and self.rng.random() < 0.4

    def soak(self, count: int) -> "Lane":
        while self.faults.total() < count:
            try:
                self._command()
                if self.rng.random() < NEW_RUN_SHARE or self.faults.total() >= count:
                    self._command(faults=False)
                    shutil.rmtree(self.folder)
                    self._new_run()
            except Exception as error:
                self.failures.append(f"{self.folder}: {error!r}")
                print("Failed:", self.failures[-1], flush=True)
                for pid in self._processes():
                    self._send(pid, signal.SIGKILL)
                self._new_run()
        return self

    def _command(self, faults: bool = True) -> None:
        """Start or resume the run, do harm to its actors, and end its driver."""
        import soak_driver

        rng = self.rng
        fork = rng.random() > FRESH_PROCESS_SHARE
        patient = not fork or rng.random() < 0.4  # it never replaces an actor that hangs
        settings = COMMON | RECIPES[self.recipe] | {"deterministic": self.deterministic}
        settings["actor_timeout_s"] = 600 if patient else TIMEOUT_S
        (self.folder / "actors").write_text("")
        self.driver = soak_driver.FORK.Process(
            target=soak_driver.train,
            args=[self.folder, self.recipe, settings, fork, self.callbacks],
        )
        with _lock:
            self.driver.start()
        self.commands += 1
        self._await(lambda: self.driver.pid in self._processes(), "the driver started")
        began = not faults or rng.random() > 0.2
        if began:
            self._await_health()
        if not faults:
            return self._end(signal.SIGTERM, began)
        for _ in range(rng.randint(0, 5) if began else 0):
            self._harm(rng.choice(["kill", "stop"] if patient else [*SIGNALS, "hang"]))
        time.sleep(rng.uniform(0, 0.6))
        if patient and self._actors():  # the driver ends while this one hangs
            self._strike(*self._victim(), "hang")
            time.sleep(rng.uniform(0, 0.6))
        how = rng.choice(["kill", "stop"])
        self.faults["driver", how] += 1
        return self._end(signal.SIGKILL if how == "kill" else rng.choice(STOPS), began)

    def _harm(self, how: str) -> None:
        """After a fault that a run can get over, it must go on with all its actors."""
        time.sleep(self.rng.uniform(0, 0.3))
        if how == "hang" and self.rng.random() < 0.4:
            self._strike(self.driver.pid, "driver", how)
            time.sleep(TIMEOUT_S * 1.2)
            self._send(self.driver.pid, signal.SIGCONT)
        else:
            pid, role = self._victim()
            self._strike(pid, role, how)
            self._await(lambda: gone(pid), f"the {role} was ended")
            if role == "evaluator":
                made = self._evaluations()
                self._await(lambda: self._evaluations() > made, "the next evaluation is made")
        self._await_health()
        self._open()

    def _end(self, number: signal.Signals, began: bool) -> None:
        logged, sent = self._last_row().get("sample_steps", -1), time.monotonic()
        self._send(self.driver.pid, number)
        self._await(lambda: gone(self.driver.pid), "the driver ended", running=False)
        seconds = time.monotonic() - sent
        with _lock:
            self.driver.join()
        allowed = [128 + number] if number in STOPS else []
        if not began or number == signal.SIGKILL:
            allowed.append(-number)
        require(self.driver.exitcode in allowed, f"{number.name} gave {self.driver.exitcode}")
        self._await(lambda: not self._processes(), "no process is left", running=False)
        self._open()
        if number in STOPS:
            self.stop_times.append(seconds)
            require(seconds < STOP_S, f"the stop took {seconds:.1f} s")
            require(not began or self.saved >= logged, "the stop wrote a checkpoint")
        require("Traceback" not in (self.folder / "log").read_text(), "there is no traceback")

    def _open(self) -> None:
        """The policy loads, no saved step is lost, and the metrics rise."""
        import kraal

        saved = max((int(p.stem[5:]) for p in self.run.glob("checkpoints/step-*")), default=-1)
        require(saved >= self.saved, "no checkpoint is lost")
        self.saved = saved
        require(not any(self.run.glob("checkpoints/*.damaged")), "no checkpoint is damaged")
        if (self.run / "policy.safetensors").exists():
            with _lock:
                kraal.load_policy(self.run)
        rows = Rows(self.run / "metrics.jsonl").new()
        steps = [row["sample_steps"] for row in rows]
        require(all(a < b for a, b in pairwise(steps)), "the metrics' steps rise")
        for (before, now), row in zip(pairwise(steps[:-1]), rows[1:], strict=False):
            due = self.recipe != "apex" and now // EVAL_STEPS > before // EVAL_STEPS
            require(not due or "eval_mean_reward" in row, f"step {now} has its evaluation")
        if self.callbacks and len(rows) > 5:
            require(any("own_episodes" in row for row in rows), "the callback's figures are kept")

    def _evaluations(self) -> int:
        return sum("eval_mean_reward" in row for row in Rows(self.run / "metrics.jsonl").new())

    def _await_health(self) -> None:
        def workers() -> int:
            return sum(role != "evaluator" for _, role in self._actors())

        count = COMMON["actor_num"] + (self.recipe == "apex")
        self._await(lambda: workers() == count, "every actor has a process")
        for _ in range(3):  # a line or two may tell of samples from before
            row = self._last_row()
            self._await(lambda row=row: self._last_row() not in ({}, row), "steps are taken")
        self._await(lambda: self._last_row().get("actors_alive") == 2, "every actor works")

    def _await(self, condition: Callable[[], object], claim: str, running: bool = True) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            require(time.monotonic() < deadline, claim)
            require(not (running and gone(self.driver.pid)), f"the run went on until {claim}")
            time.sleep(0.2)

    def _last_row(self) -> dict:
        with suppress(OSError, ValueError, IndexError):
            return json.loads((self.run / "metrics.jsonl").read_bytes().splitlines()[-1])
        return {}

    def _actors(self) -> list[tuple[int, str]]:
        lines = map(str.split, (self.folder / "actors").read_text().splitlines())
        return [(int(pid), role) for pid, role in lines if not gone(int(pid))]

    def _victim(self) -> tuple[int, str]:
        actors = self._actors()
        return self.rng.choices(actors, [1 if role == "actor" else 2 for _, role in actors])[0]

    def _processes(self) -> list[int]:
        """Whatever the driver starts inherits its working folder."""
        found = []
        for pid in psutil.pids():
            with suppress(OSError):
                if Path(f"/proc/{pid}/cwd").readlink() == self.folder:
                    found.append(pid)
        return found

    def _strike(self, pid: int, role: str, how: str) -> None:
        self.faults[role, how] += 1
        self._send(pid, SIGNALS[how])

    def _send(self, pid: int, number: signal.Signals) -> None:
        with suppress(ProcessLookupError), (self.folder / "log").open("a") as log:
            print(f"[{number.name} to {pid}]", file=log, flush=True)
            os.kill(pid, number)


def faults(home: Path, count: int, lanes: int, seed: int, callbacks: bool) -> int:
    import soak_driver

    soak_driver.FORK.set_forkserver_preload(["soak_driver"])
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)  # the server does not inherit sys.path
    shared = set(Path("/dev/shm").iterdir())
    waiting = [
        Lane(name, home, seed * lanes + i, callbacks) for name in RECIPES for i in range(lanes)
    ]
    with ThreadPoolExecutor(len(waiting)) as pool:
        done = list(pool.map(lambda lane: lane.soak(count / len(waiting)), waiting))
    failures = [failure for lane in done for failure in lane.failures]
    failures += [f"{path} is left" for path in set(Path("/dev/shm").iterdir()) - shared]
    made = sum((lane.faults for lane in done), Counter())
    for role in ("actor", "replay", "evaluator", "driver"):
        print(f"{role:9}", *(f"{how} {made[role, how]:<6}" for how in SIGNALS))
    for name in RECIPES:
        print(f"{name:9}", sum(lane.faults.total() for lane in done if lane.recipe == name))
    stops = sorted(seconds for lane in done for seconds in lane.stop_times) or [0]
    print(f"{made.total()} faults in {sum(lane.commands for lane in done)} commands.")
    print(
        f"From a stop to the exit: median {stops[len(stops) // 2]:.1f} s, most {stops[-1]:.1f} s."
    )
    everyone = [psutil.Process(), *psutil.Process().children()]
    print(f"CPU time: {sum(sum(each.cpu_times()[:4]) for each in everyone) / 60:.1f} minutes.")
    print(f"{len(failures)} checks failed.", *failures, sep="\n")
    return int(bool(failures))


class Slow(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, pause_s: float = 0.01) -> None:
        super().__init__(env)
        self.pause_s = pause_s

    def step(self, action):
        time.sleep(self.pause_s)
        return self.env.step(action)


def slow_cart_pole() -> gymnasium.Env:
    return Slow(gymnasium.make("CartPole-v1"), pause_s=0.025)


def slow_pendulum() -> gymnasium.Env:
    return Slow(gymnasium.make("Pendulum-v1"), pause_s=0.025)


def train_for_long(recipe: str, folder: Path) -> None:
    import kraal

    log = os.open(folder.with_suffix(".log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1), os.dup2(log, 2)
    pause = [lambda progress: time.sleep(2)] if recipe == "apex" else []  # its game cannot sleep
    with suppress(kraal.RunError):
        kraal.train(recipe, run_dir=folder, callbacks=pause, **LONG_COMMON | LONG_RECIPES[recipe])


def measure(driver: psutil.Process) -> dict[str, float]:
    others = 0
    for child in driver.children(recursive=True):
        with suppress(psutil.Error):
            others += child.memory_info().rss
    return {
        "driver_mb": driver.memory_info().rss / 1e6,
        "actors_mb": others / 1e6,
        "descriptors": driver.num_fds(),
        "threads": driver.num_threads(),
    }


def memory(folder: Path, minutes: float) -> None:
    """Only the newest actor is ever killed, so the other one and the replay live throughout."""
    spawn = multiprocessing.get_context("spawn")
    runs = {
        name: spawn.Process(target=train_for_long, args=[name, folder / name])
        for name in LONG_RECIPES
    }
    for run in runs.values():
        run.start()
    drivers = {name: psutil.Process(run.pid) for name, run in runs.items()}
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in runs}
    try:
        for turn in range(1, int(minutes * 60 / SAMPLE_S) + 1):
            time.sleep(SAMPLE_S)
            for name, driver in drivers.items():
                samples[name].append(measure(driver))
                if turn % (KILL_S // SAMPLE_S) == 0:
                    max(driver.children(recursive=True), key=psutil.Process.create_time).kill()
            (folder / "samples.json").write_text(json.dumps(samples))
    finally:
        for run in runs.values():
            run.terminate()
            run.join()
    for name, rows in samples.items():
        last = json.loads((folder / name / "metrics.jsonl").read_text().splitlines()[-1])
        print(name, {key: last[key] for key in ("sample_steps", "updates", "actor_restarts")})
        sixth = max(1, len(rows) // 6)
        for key in rows[0]:
            parts = (rows[i * sixth : (i + 1) * sixth] for i in range(len(rows) // sixth))
            medians = (statistics.median(row[key] for row in part) for part in parts)
            print(f"  {key:12}", *(f"{median:8.1f}" for median in medians))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["faults", "memory"])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--lanes", type=int, default=1, help="runs of each recipe at a time")
    parser.add_argument("--callbacks", action="store_true", help="train from Python, with some")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--minutes", type=float, default=60, help="for memory")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    home = Path(tempfile.mkdtemp(prefix="soak-")).resolve()
    print(f"Runs and logs are in {home}.", flush=True)
    if options.mode == "faults":
        return faults(home, options.faults, options.lanes, options.seed, options.callbacks)
    memory(home, options.minutes)
    return 0


if __name__ == "__main__":
    sys.exit(main())
