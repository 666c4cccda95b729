"""Running the command in this process, and run folders made without training."""

import json
import os
import subprocess
import sys

import torch
from click.testing import CliRunner

from kraal.cli import main
from kraal.envs import EnvOptions, describe
from kraal.recipes.impala import files
from kraal.store.checkpoints import Checkpoints
from kraal.store.folder import Description, write_description

ROOT = files.bundled()
with files.importing_from(ROOT):
    from atari_agent import AtariAgent
    from impala_config import config as DEFAULTS

TINY = ("--actor_num", 1, "--env_num", 2, "--master_address", "local", "--device", "cpu")


def kraal(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


def succeed(*words):
    result = kraal(*words)
    assert result.exit_code == 0, result.output
    return result


def fail(*words):
    """Return the error, which must be one line."""
    result = kraal(*words)
    assert result.exit_code == 1, result.output
    (line,) = result.stderr.splitlines()
    return line


def evaluate(*words):
    return json.loads(succeed("eval", "--json", *words).stdout)


def python(*words, cwd):
    environ = {key: value for key, value in os.environ.items() if key != "PARL_BACKEND"}
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(
        command, cwd=cwd, env=environ, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done


def make_run(folder, env_name, edit=None, **settings):
    """Write an IMPALA run with random weights, which `edit` may change, and return its agent."""
    config = DEFAULTS | {"env_name": env_name, "hidden_size": 8, "seed": 0} | settings
    spaces = describe(EnvOptions.from_config(config))
    torch.manual_seed(0)
    agent = AtariAgent.build(config, spaces, seed=0)
    model = agent.alg.model
    with torch.no_grad():
        model.policy_head.weight.normal_()
        model.standardise.mean.uniform_(0, 200 if spaces.pixels else 0.02)
        model.standardise.variance.uniform_(*((1e3, 5e3) if spaces.pixels else (0.1, 0.5)))
        if edit:
            edit(model)
    folder.mkdir(exist_ok=True)
    write_description(folder, Description("impala", config, spaces))
    Checkpoints(folder, keep=2).save(100, 0.0, {}, agent.get_weights())
    return agent


def always(action):
    def edit(model):
        model.policy_head.weight.zero_()
        model.policy_head.bias[action] = 1.0

    return edit


def edit_description(folder, config=(), **changes):
    content = json.loads((folder / "config.json").read_text()) | changes
    content["config"].update(config)
    (folder / "config.json").write_text(json.dumps(content))
