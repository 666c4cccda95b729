"""Follows one page of the manual as a reader would, but cuts each training and each game short.

`follow` changes its process for good, so each page gets a new one.
"""

import glob
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import types
from pathlib import Path

from kraal import api, remote
from kraal._lazy import installed
from kraal.cli import main
from kraal.policies.evaluation import Evaluation
from kraal.recipes.impala import files
from kraal.training import loop
from tests.docs.pages import ROOT, blocks, commands, file_name
from tests.experiments.support import train_trials_inline
from tests.inline import inline_engine

MOST_STEPS, MOST_SECONDS = 2_500, 280
# These need another machine or a service. The tests of clusters and trackers set those up.
ELSEWHERE = re.compile(r"""master_address|connect\(["'][^"']*:|tracker""")
EXTRAS = {"HalfCheetah": "mujoco", "LunarLander": "Box2D", "MiniGrid": "minigrid"}
EXTRAS |= {"save_episodes": "minari", "simple_tag": "mpe2"}
SHARED = ROOT.parent / "shared/mapf"


def follow(page, folder):
    signal.alarm(MOST_SECONDS)
    os.chdir(folder)
    os.environ.pop("PARL_BACKEND", None)
    os.environ["MINARI_DATASETS_PATH"] = str(folder / "datasets")
    sys.path.insert(0, str(folder))
    sys.addaudithook(_refuse_networks)
    sys.modules["__main__"] = script = types.ModuleType("__main__")
    for file in SHARED.glob("*"):
        Path(file.name).symlink_to(file)
    _cut_short()
    try:
        for language, code in blocks(page):
            if name := file_name(code):
                Path(name).write_text(code, "utf-8")
            if language == "python":
                _run_python(code, script, f"a block of {page.name}")
            if language == "sh":
                for words in commands(code):
                    _run_command(words)
                os.chdir(folder)
    finally:
        remote.disconnect()


def _refuse_networks(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        raise AssertionError(f"An example connects to {arguments[1]}.")


def _cut_short():
    run_to_end, play = loop.run_to_end, Evaluation.play

    def briefly(recipe, resolved, callbacks=(), *others, **options):
        costly = resolved.spaces.atari or resolved.settings.preset

        def stop(progress):
            if (
                costly
                or resolved.spaces.game
                or progress.metrics.get("updates")
                or progress.steps >= MOST_STEPS
            ):
                progress.stop("the example works")

        few = {"actor_num": 1} | ({"env_num": 1} if costly else {})
        resolved = resolved._replace(settings=resolved.settings.model_copy(update=few))
        with inline_engine():
            return run_to_end(recipe, resolved, [*callbacks, stop], *others, **options)

    train_trials_inline()
    loop.run_to_end = api.run_to_end = briefly
    Evaluation.play = lambda self, episodes, *others: play(self, min(episodes, 2), *others)


def _can_run(text):
    lacks_extra = any(name in text and not installed(extra) for name, extra in EXTRAS.items())
    lacks_map = ".scen" in text and not SHARED.exists()
    return not (ELSEWHERE.search(text) or lacks_extra or lacks_map)


def _run_python(code, script, title):
    compiled = compile(code, title, "exec")
    if not _can_run(code):
        return
    if re.search(r"^(import|from) parl", code, re.MULTILINE):  # it picks a framework for good
        Path("example.py").write_text(code, "utf-8")
        subprocess.run([sys.executable, "example.py"], check=True, timeout=240)
    else:
        exec(compiled, vars(script))


def _run_command(words):
    line = shlex.join(words)
    if not _can_run(line):
        return
    print("$", line, flush=True)
    words = [each for word in words for each in _expand(word)]
    if words[:2] == ["kraal", "eval"]:
        words += ["--episodes", "2", "--max-steps", "20"]
    try:
        if words[0] == "cd":
            os.chdir(words[1])
        elif words[0] == "kraal":
            main(words[1:], prog_name="kraal")
        elif words[:2] == ["python", "train.py"]:
            home = Path.cwd() if Path("train.py").exists() else ROOT
            sys.argv = words[1:]
            with files.importing_from(home):
                runpy.run_path(str(home / "train.py"), run_name="__main__")
    except SystemExit as ending:
        assert not ending.code, f"{line} exited with {ending.code}"


def _expand(word):
    """A page may write `runs/ppo-...` for the folder of its first such run."""
    if word.endswith("-..."):
        return sorted(glob.glob(word.removesuffix("...") + "*"))[:1]  # noqa: PTH207
    return sorted(glob.glob(word)) if "*" in word else [word]  # noqa: PTH207
