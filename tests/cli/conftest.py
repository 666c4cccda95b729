import os
import sys

import pytest

from tests.cli.support import TINY, make_run, succeed

LOPSIDED = "tests.cli.envs:CliLopsided-v0"


@pytest.fixture(autouse=True)
def own_process_state(monkeypatch):
    """The command treats its process as its own."""
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    environ = dict(os.environ)
    yield
    for key in os.environ.keys() - environ.keys():
        del os.environ[key]


@pytest.fixture
def cartpole(tmp_path):
    make_run(tmp_path / "un été", "CartPole-v1")
    return tmp_path / "un été"


@pytest.fixture(scope="session")
def pong_lstm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pong")
    return folder, make_run(folder, "PongNoFrameskip-v4", core="lstm")


@pytest.fixture(scope="session")
def sac_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sac")
    flags = ("--env_name", LOPSIDED, "--total_steps", 100, "--hidden_size", 8)
    succeed("train", "sac", *TINY, *flags, "--target_reward", -100, "--run_dir", folder)
    return folder
