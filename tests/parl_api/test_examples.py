"""The programs in examples/, run as a user runs them."""

import importlib.util
import statistics
from pathlib import Path

import pytest

from tests.parl_api.support import run

EXAMPLES = Path(__file__).parents[2] / "examples"


def scores(folder, name, *flags):
    printed = run(folder, (EXAMPLES / f"parl_{name}.py").read_text(), *flags)
    return [float(line.split()[-1]) for line in printed.splitlines() if "score" in line]


@pytest.mark.slow
def test_dqn(tmp_path):
    assert max(scores(tmp_path, "dqn", "--steps=4000")) > 50  # random play scores about 22


@pytest.mark.slow
def test_a2c_with_remote_actors(tmp_path):
    assert max(scores(tmp_path, "a2c", "--updates=150")) > 50


@pytest.mark.skipif(not importlib.util.find_spec("paddle"), reason="needs Paddle")
@pytest.mark.slow
def test_sac(tmp_path):
    played = scores(tmp_path, "sac", "--episodes=11")
    assert statistics.median(played[-3:]) > -600  # without learning, it scores -900 to -1,700
