"""What the recorder asks of release 0.1.0 and the tests ask of today's code, by released names."""

import functools
import inspect
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
from click.testing import CliRunner
from safetensors import safe_open
from safetensors.numpy import save_file

import kraal
from kraal.cli import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "release-0.1.0"
APPLICATION = FIXTURES / "application"
OWN_MODEL = "impala-own-model"

FIRST_MOMENTS = ("exp_avg", "moment1", "mean")
SECOND_MOMENTS = ("exp_avg_sq", "moment2", "square")


def command(*words):
    """Run `kraal` in this process, and return what it prints."""
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(sys, "path", sys.path[:]),
        mock.patch.object(sys, "argv", sys.argv[:]),
    ):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def python(*words, cwd):
    environ = {key: value for key, value in os.environ.items() if key != "PARL_BACKEND"}
    words = [sys.executable, *map(str, words)]
    done = subprocess.run(words, cwd=cwd, env=environ, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr


def unpack(name, folder):
    with tarfile.open(FIXTURES / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


def application_for(name, folder):
    """Return the edited application that the named run needs, if it needs one."""
    if name != OWN_MODEL:
        return None
    app = shutil.copytree(APPLICATION, folder / "app", dirs_exist_ok=True)
    model = app / "atari_model.py"
    model.write_text(
        model.read_text().replace("nn.Tanh())", "nn.ReLU(), nn.LayerNorm(width))"), newline="\n"
    )
    return app


def train(name, app, *flags):
    if app is not None:
        python("train.py", *flags, cwd=app)
    elif "paddle" in name:  # one process has one framework
        python("-m", "kraal", "train", "impala", *flags, cwd=ROOT)
    else:
        command("train", name.partition("-")[0], *flags)


def description(run):
    return json.loads((run / "config.json").read_text())


def history(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def newest_checkpoint(run):
    return max((run / "checkpoints").glob("step-*.safetensors"))


def outputs(run, app, best):
    """Return the policy's outputs for three steps of fixed observations."""
    policy, rng = kraal.load_policy(run, app, best), np.random.RandomState(0)
    if description(run)["recipe"] == "apex":
        neighbours = np.array([[0, 1, 2], [1, 0, -1], [2, 0, 1], [3, -1, -1]])
        state, steps = policy.initial_state(4), []
        for _ in range(3):
            action, state = policy.act(rng.rand(4, 6, 9, 9) < 0.2, neighbours, state)
            steps.append({"action": action.tolist(), "state": state.tolist()})
        return steps

    shape, steps = (2, *description(run)["spaces"]["obs_shape"]), []
    for done in (False, False, [True, False]):
        obs = rng.randint(256, size=shape).astype(np.uint8) if len(shape) == 4 else rng.rand(*shape)
        arrays = policy.outputs(obs, reward=[0.5, -2.0], done=done)
        steps.append({name: array.tolist() for name, array in arrays.items()})
    return steps


def scores(run, app, best):
    """Return the report of `kraal eval --json`."""
    env_name = description(run)["config"]["env_name"]
    if env_name == "pathfinding":
        flags = ["--episodes", 30, "--size", 3, "--agents", 2, "--density", 0, "--max-steps", 8]
    else:
        flags = ["--episodes", 1 if "Pong" in env_name else 3, "--max-steps", 100]
        flags += ["--env-name", env_name] * (":" in env_name) + ["--app", app] * (app is not None)
    return json.loads(command("eval", run, "--json", *flags, *["--best"] * best))


def amplify_optimiser(run):
    """Rewrite a checkpoint of format 1 as if past gradients had been a billion times larger.

    Adam's and SOAP's steps do not change with that scale, but new gradients no longer count. The
    next updates then depend on the stored weights, moments and counts alone, and not on chance.
    """
    path = newest_checkpoint(run)
    with safe_open(path, "np") as file:
        tree, arrays = file.metadata()["tree"], {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118

    def amplify(node):
        for name, value in node.items():
            if isinstance(value, dict) and (key := value.get("$array")):
                if name in FIRST_MOMENTS:
                    arrays[key] = arrays[key] * 1e9
                elif name.startswith("covariance"):
                    arrays[key] = arrays[key] * 1e18
                elif name in SECOND_MOMENTS:
                    arrays[key] = arrays[key] * 1e18 + 1e12
        return node

    json.loads(tree, object_hook=amplify)
    crc = zlib.crc32(tree.encode())
    for key, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{key}{array.dtype}{array.shape}".encode() + array.tobytes(), crc)
    path.unlink()  # the best checkpoint may be a link to it
    save_file(arrays, path, {"tree": tree, "crc32": f"{crc:08x}"})


def find(name):
    """Return `module:name` or `module:Class.member`, as `from module import name` would."""
    module, _, path = name.partition(":")
    first, *members = path.split(".")
    return functools.reduce(getattr, [first, *members], __import__(module, fromlist=[first]))


def signature(function):
    """Return [name, kind, is required] for each parameter, or None where Python cannot tell."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    return [[each.name, each.kind.name, each.default is each.empty] for each in parameters]
