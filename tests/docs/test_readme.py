"""The README's first example learns, unchanged, wherever the README says that it runs."""

import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from tests.cluster.support import loopback_cluster
from tests.docs.pages import ROOT, blocks

EXAMPLE = blocks(ROOT / "README.md")[0][1]
# Untrained, a policy may step right by luck, but its exploring episodes take about 90 steps.
CHECK = "assert result.score > -45, result.score\n"


def run_script(folder, env=None):
    assert "__main__" not in EXAMPLE
    (folder / "first.py").write_text(EXAMPLE + CHECK)
    done = subprocess.run(
        [sys.executable, "first.py"], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "1"
    return done.stdout + done.stderr


@pytest.mark.slow
def test_as_a_script(tmp_path):
    assert "the local engine" in run_script(tmp_path)


@pytest.mark.slow
def test_on_a_cluster(tmp_path):
    with loopback_cluster() as cluster:
        assert f":{cluster.port}" in run_script(tmp_path, cluster.env)


@pytest.mark.slow
def test_in_a_jupyter_kernel(tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in [*EXAMPLE.split("\n\n\n"), CHECK]]
    notebook = nbformat.v4.new_notebook(cells=cells)
    NotebookClient(notebook, kernel_name="python3", timeout=240).execute(cwd=tmp_path)
    printed = "".join(output.get("text", "") for output in notebook.cells[-2].outputs)
    assert printed.splitlines()[-1] == "1"
