"""A run with every part changed is killed, and goes on as if it had not been."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kraal.store.checkpoints import Checkpoints
from kraal.store.folder import read_policy
from kraal.store.history import read_history


def script(*arguments):
    command = [sys.executable, "-m", "tests.changes.all_parts", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], timeout=280).returncode


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala", "sac"])
def test_a_killed_run_resumes_to_the_same_weights(recipe, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert script(recipe, whole) == 0
    assert script(recipe, broken, 200) == -signal.SIGKILL
    assert Checkpoints(broken, 0).load(recipe) is not None
    assert script(recipe, broken) == 0

    np.testing.assert_equal(read_policy(broken), read_policy(whole))
    levels = [read_history(folder)[-1]["level"] for folder in (whole, broken)]
    assert levels[0] == levels[1] > 5
