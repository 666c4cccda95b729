"""Every Python block of the manual is a script that runs by itself, away from the checkout.

A block that starts with `# NAME.py` is saved under that name, for the later blocks of its page.
"""

import re
import shlex

import pytest

import kraal
from kraal.training.folder import read_policy
from kraal.training.history import read_history
from tests.cli.support import TINY, make_run, python, succeed
from tests.docs.pages import PAGES, ROOT, blocks, file_name

EXAMPLES = [
    pytest.param(page, index, id=f"{page.name}-{index + 1}")
    for page in PAGES
    for index in range(len(blocks(page, "python")))
]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The run folders that the examples name."""
    folder = tmp_path_factory.mktemp("runs")
    make_run(folder / "acrobot", "Acrobot-v1")
    make_run(folder / "pong", "PongNoFrameskip-v4")
    return folder


@pytest.mark.parametrize(("page", "index"), EXAMPLES)
def test_the_example_runs(page, index, runs, tmp_path):
    (tmp_path / "runs").symlink_to(runs)
    for code in blocks(page, "python")[: index + 1]:
        script = tmp_path / (file_name(code) or "example.py")
        script.write_text(code, "utf-8")
    python(script, cwd=tmp_path)


def test_the_pages_own_model_trains_on_its_own_environment(tmp_path):
    page = ROOT / "docs/environments.md"
    environment, trunk = blocks(page, "python")
    succeed("init", tmp_path)
    (tmp_path / file_name(environment)).write_text(environment)
    with (tmp_path / "atari_model.py").open("a") as model:
        model.write(trunk)

    (command,) = re.findall(r"^python (.*)", blocks(page, "sh")[-1], re.MULTILINE)
    python(*shlex.split(command), *TINY, "--total_steps", 400, cwd=tmp_path)
    run = tmp_path / "runs/corridor"
    assert any(".body." in name for name in read_policy(run))
    assert read_history(run)[-1]["updates"] > 0
    assert kraal.load_policy(run, app=tmp_path)([0.0]) in (0, 1)
