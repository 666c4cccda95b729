"""The training command as `soak.py` runs it: forked from a server that has imported everything.

Importing PyTorch costs far more than a fault does, so most runs fork their actors from it too.
"""

import gc
import importlib
import os
import pkgutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing import forkserver, get_context
from multiprocessing.reduction import DupFd
from pathlib import Path

import psutil

import kraal.cli
import kraal.recipes
from kraal.errors import StoppedError

FORK = get_context("forkserver")
LEFT_SOMETHING = 99  # an exit status
POPEN = subprocess.Popen
ROLES = {"Replay": "replay", "EvaluationActor": "evaluator"}

for module in ("torch._dynamo", "gymnasium.envs.classic_control", "kraal.api", "soak"):
    importlib.import_module(module)
for recipe in kraal.recipes.RECIPES:
    kraal.recipes.find_recipe(recipe)
for module in pkgutil.walk_packages(kraal.recipes.__path__, "kraal.recipes."):
    importlib.import_module(module.name)
gc.freeze()


class ForkedActor:
    """As much of `Popen` as the local engine uses."""

    def __init__(self, command, pass_fds, cwd, env, **others) -> None:
        passed = {str(number): _Duplicate(number) for number in pass_fds}
        self._process = FORK.Process(target=_act, args=[command, passed, cwd, env])
        self._process.start()
        self.pid = self._process.pid
        with suppress(ProcessLookupError):
            while os.getpgid(self.pid) != self.pid:
                time.sleep(0.002)

    def wait(self) -> int:
        self._process.join()
        status = self._process.exitcode
        self._process.close()
        return status


class _Duplicate:
    """A descriptor that arrives in a new process as its number there."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __reduce__(self):
        return _detach, (DupFd(self._number),)


def _detach(duplicate) -> str:
    return str(duplicate.detach())


def _enter(folder: Path) -> None:
    os.setsid()
    os.chdir(folder)
    with Path("log").open("a") as log:
        os.dup2(log.fileno(), 1), os.dup2(log.fileno(), 2)


def _act(command, passed, cwd, env) -> None:
    _enter(cwd)
    os.environ.update(env)
    code, *arguments = command[command.index("-c") + 1 :]
    sys.argv = ["-c", *(passed.get(word, word) for word in arguments)]
    exec(code, {})


def _held() -> tuple[int, int, int]:
    """Count this process's descriptors, pieces of shared memory and children."""
    me = psutil.Process()
    return me.num_fds(), Path("/proc/self/maps").read_text().count("/memfd:"), len(me.children())


def _as_command(recipe: str, settings: dict) -> int:
    words = {key: ",".join(v) if isinstance(v, list) else v for key, v in settings.items()}
    try:
        kraal.cli.main(["train", recipe, *(f"--{key}={word}" for key, word in words.items())])
    except SystemExit as exit:
        return exit.code
    return 0


def _callback(progress) -> None:
    """Record odd figures, and now and then take the policy, save, or take a while."""
    progress.record(episodes=1, odd=float("nan"), words="none")
    turn = progress.metrics["episodes"] % 16
    if turn == 0:
        progress.policy()
    elif turn == 1:
        progress.save()
    elif turn == 2:
        time.sleep(0.3)


def _from_python(recipe: str, settings: dict) -> int:
    """Return the status that the command would have."""
    try:
        kraal.train(recipe, callbacks=[_callback], **settings)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except StoppedError as error:
        return 128 + signal.Signals[str(error).split()[0]]
    return 0


def train(folder: Path, recipe: str, settings: dict, fork_actors: bool, callbacks: bool) -> None:
    """Train in `folder`, and list each actor's process in its file `actors`."""
    for number in (signal.SIGINT, signal.SIGHUP):  # a background job inherits them ignored
        signal.signal(number, signal.SIG_DFL)
    _enter(folder)
    forkserver._forkserver.ensure_running = lambda: None  # share the server that forked this one

    def start(command, **options):
        if not options.get("pass_fds"):
            return POPEN(command, **options)
        process = (ForkedActor if fork_actors else POPEN)(command, **options)
        with Path("actors").open("a") as file:
            role = next((ROLES[word] for word in command if word in ROLES), "actor")
            print(process.pid, role, file=file)
        return process

    subprocess.Popen = start
    before = _held()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    status = _from_python(recipe, settings) if callbacks else _as_command(recipe, settings)
    deadline = time.monotonic() + 5
    while (after := _held()) != before:
        if time.monotonic() > deadline:
            print(f"Descriptors, shared memory and children: {before} before, {after} after.")
            sys.exit(LEFT_SOMETHING)
        time.sleep(0.1)
    sys.exit(status)
