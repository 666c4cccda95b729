"""What the recorder asks of a release and the tests ask of today's code, by released names."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zlib
from contextlib import closing
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import pytest
from click.testing import CliRunner
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import kraal
from kraal.cli import main
from kraal.envs import EnvOptions, make_envs
from kraal.training import RunError
from tests.inline import inline_engine
from tests.release import envs

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
FORMAT_1, FORMAT_2 = FIXTURES / "run-format-1", FIXTURES / "run-format-2"

TWO_LAYERS = """
def trunk(shape, config):
    width = config["hidden_size"]
    first, second = nn.Dense(shape[0], width), nn.Dense(width, width)
    return nn.Sequential(first, nn.Tanh(), second, nn.ReLU(), nn.LayerNorm(width))
"""
THREE_LAYERS = """
def trunk(shape, config):
    first, second, third = nn.Dense(shape[0], 7), nn.Dense(7, 5), nn.Dense(5, config["hidden_size"])
    return nn.Sequential(first, nn.Tanh(), second, nn.ReLU(), third, nn.Tanh())
"""
# For each run of an edited application: a file of today's `kraal init`, and the lines that port the
# edit to it. Where that is the model, the whole file as it trained the run lies beside the archive.
EDITS = {
    "impala-own-model": ("atari_model.py", THREE_LAYERS),
    "impala-own-key": ("impala_config.py", 'config["own_bonus"] = 0.5\n'),
}
OTHER_EDITS = {FORMAT_1 / "impala-own-model": ("atari_model.py", TWO_LAYERS)}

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
    environ["PYTHONPATH"] = str(cwd) + os.pathsep + str(ROOT)  # for the runs' environments
    words = [sys.executable, *map(str, words)]
    done = subprocess.run(words, cwd=cwd, env=environ, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr


def fixtures_in(folder):
    """A fixture is the path of a run's archive and of its expected results, less the suffixes."""
    names = sorted(path.stem for path in folder.glob("*-*.json"))
    return [pytest.param(folder / name, id=name) for name in names]


def expected(fixture):
    return json.loads(fixture.with_suffix(".json").read_text())


def unpack(fixture, folder):
    with tarfile.open(fixture.with_suffix(".tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder / fixture.name


def application_for(fixture, folder):
    """Return a copy of the application with the run's edits, if Kraal's recipe did not train it."""
    if fixture.name not in EDITS and "paddle" not in fixture.name:
        return None
    command("init", app := folder / "app")
    if fixture.name in EDITS:
        file, lines = OTHER_EDITS.get(fixture, EDITS[fixture.name])
        (app / file).write_text(f"{(app / file).read_text()}\n{lines}")
    return app


def train(name, app, *flags):
    if app is not None:
        python("train.py", *flags, cwd=app)
    else:
        with inline_engine():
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


def played_outputs(run, app):
    """Return the policy's outputs for eight steps of its environment, past an episode's end."""
    policy, steps = kraal.load_policy(run, app), []
    config = policy.config | {"env_name": description(run)["config"]["env_name"]}  # it is unsigned
    with closing(make_envs(EnvOptions.from_config(config), 2, seed=0)) as copies:
        rewards, dones = 0.0, False
        for _ in range(8):
            arrays = policy.outputs(copies.obs, rewards, dones)
            steps.append({name: array.tolist() for name, array in arrays.items()})
            step = copies.step(arrays.get("unit_action", arrays["action"]))
            rewards, dones = step.rewards, step.dones
    return steps


def own_actions(run, app):
    """Return what `policy.act` does in an episode of one of the environments in `envs`."""
    policy, env_name = kraal.load_policy(run, app), description(run)["config"]["env_name"]
    env = envs.Team() if env_name.endswith(":Team") else gymnasium.make(env_name)
    (obs, info), reward, actions = env.reset(seed=0), None, []
    for _ in range(envs.STEPS):
        action = policy.act(obs, info, reward)
        actions.append(
            np.ravel([*action.values()] if isinstance(action, dict) else action).tolist()
        )
        obs, reward, _, _, info = env.step(action)
    return actions


def scores(run, app, best):
    """Return the report of `kraal eval --json`."""
    env_name = description(run)["config"]["env_name"]
    if env_name == "pathfinding":
        flags = ["--episodes", 30, "--size", 3, "--agents", 2, "--density", 0, "--max-steps", 8]
    else:
        flags = ["--episodes", 1 if "Pong" in env_name else 3, "--max-steps", 100]
    if ":" in env_name:
        flags += ["--env-name", env_name]
    if app is not None:
        flags += ["--app", app]
    if best:
        flags.append("--best")
    return json.loads(command("eval", run, "--json", *flags))


def check_outputs(found, wanted):
    for step, wanted_step in zip(found, wanted, strict=True):
        for key, values in wanted_step.items():
            np.testing.assert_allclose(step[key], values, rtol=1e-4, atol=1e-5, err_msg=key)


def check_scores(found, wanted):
    for key, value in wanted.items():
        close = value if isinstance(value, str | None) else pytest.approx(value, 1e-4, 1e-4)
        assert found[key] == close, key


def check_acting(fixture, folder):
    """For format 2 and later."""
    run, wanted = unpack(fixture, folder), expected(fixture)["newest"]
    app = application_for(fixture, folder) if "own-model" in fixture.name else None
    if fixture.name.startswith("apex"):
        check_outputs(outputs(run, app, best=False), wanted["outputs"])
    else:
        check_outputs(played_outputs(run, app), wanted["outputs"])
    if "actions" in wanted:
        np.testing.assert_allclose(own_actions(run, app), wanted["actions"], atol=1e-5)
    check_scores(scores(run, app, best=False), wanted["eval"])


def check_asks_for_porting(fixture, folder):
    """Neither Kraal's model nor the file as it trained the run will do, and the errors say why."""
    run = unpack(fixture, folder)
    with pytest.raises(RunError, match="--app"):
        kraal.load_policy(run)
    with pytest.raises(RunError, match=r"kraal init.*python train\.py --resume"):
        kraal.train(resume=run)
    command("init", app := folder / "app")
    with pytest.raises(RunError, match="computes something else"):
        kraal.load_policy(run, app)
    shutil.copy(fixture / "atari_model.py", app)
    with pytest.raises(RunError, match="port it: make a new copy with kraal init"):
        kraal.load_policy(run, app)


def check_resume(fixture, folder, which="resumed", framework="torch"):
    """Resume a stored run, and expect the weights that its release reached."""
    name, run = fixture.name, unpack(fixture, folder)
    app = application_for(fixture, folder) if name in EDITS or framework == "paddle" else None
    wanted, earlier = expected(fixture)[which], history(run)

    if which == "resumed":
        amplify_optimiser(run)
    env_name = description(run)["config"]["env_name"]  # earlier formats have no signature
    train(
        name, app, "--resume", run, "--total_steps", wanted["total_steps"], "--env_name", env_name
    )

    rows = history(run)
    assert rows[: len(earlier)] == earlier
    assert rows[-1]["sample_steps"] >= wanted["total_steps"]
    assert rows[-1]["updates"] == wanted["updates"] > earlier[-1]["updates"]
    assert set(wanted["metric_keys"]) <= set(rows[-1])
    assert description(run)["config"].get("framework", "torch") == framework

    # Layers may be renamed or reshaped, so look for the release's values wherever they now are.
    # SAC's critics and temperature are only in the checkpoint.
    file = newest_checkpoint(run) if "sac" in name else run / "policy.safetensors"
    values = np.concatenate([array.ravel() for array in load_file(file).values()])
    tolerance = 2e-6 if which == "resumed" else 2e-5
    for layer, layer_values in wanted["weights"].items():
        assert abs(values[:, None] - layer_values).min(axis=0).max() < tolerance, layer
    kraal.load_policy(run, app)


def amplify_optimiser(run):
    """Rewrite a stored checkpoint as if past gradients had been a billion times larger.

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
