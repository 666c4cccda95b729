"""What a run shows in a log file, a terminal and a notebook."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress

import nbformat
import pytest
from nbclient import NotebookClient

from kraal.training.console import score_text
from tests.cluster.support import ROOT

RUN = """
import gymnasium, kraal
from unittest import mock
from tests.inline import inline_engine
from tests.experiments.support import TINY

def task():
    env = gymnasium.make("CartPole-v1", max_episode_steps=5)
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2.468e-4)

with inline_engine(), mock.patch("kraal.training.console.REFRESH_S", 0):
    kraal.train("ppo", task, total_steps=320, log_metrics_interval_s=1e-6, **TINY)
"""
LINE = r"\d+ of 320 steps \| [\d,]+ steps/s \| score 0\.001234 \| at most \S+ left"


@pytest.mark.parametrize("score", [0, -3.217e-9, 4.2e-4, 0.0312, 0.9993, -20.75, 99.996, 123456.7])
def test_a_score_keeps_four_digits(score):
    assert float(score_text(score)) == pytest.approx(score, rel=5e-4, abs=0)


def test_a_log_file_gets_whole_lines_and_no_terminal_codes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as many CI services do
    with (tmp_path / "log").open("w") as file, redirect_stdout(file):
        exec(RUN, {"__name__": "__main__"})
        text = (tmp_path / "log").read_bytes().decode()  # before the file is closed
    assert len(re.findall(rf"^\d:\d\d:\d\d \| {LINE}$", text, re.MULTILINE)) >= 4
    assert "Mean score: 0.001234." in text
    assert not {"\r", "\x1b"} & set(text)


def test_a_terminal_redraws_one_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    screen, terminal = os.openpty()

    def watch():
        shown = b""
        with open(screen, "rb", 0) as file, suppress(OSError):  # noqa: PTH123
            while piece := file.read(4096):
                shown += piece
        return shown.decode()

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        with os.fdopen(terminal, "w") as file, redirect_stdout(file):
            exec(RUN, {"__name__": "__main__"})
        text = watching.result(60)
    assert len(re.findall(rf"\r\x1b\[2K{LINE}", text)) >= 4
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")  # the cursor is back


@pytest.mark.slow
def test_a_notebook_updates_one_output_and_shows_a_figure(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    updates = []

    class Watching(NotebookClient):
        def process_message(self, message, *others):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"].get("text/plain", ""))
            return super().process_message(message, *others)

    cells = map(nbformat.v4.new_code_cell, [RUN, "kraal.plot('runs')", "kraal.compare('runs')"])
    notebook = nbformat.v4.new_notebook(cells=list(cells))
    Watching(notebook, kernel_name="python3", timeout=240).execute(cwd=tmp_path)
    training, (figure,), (table,) = (cell.outputs for cell in notebook.cells)
    assert sum(bool(re.fullmatch(LINE, line)) for line in updates) >= 3
    assert [output.data for output in training if output.output_type == "display_data"] == [{}]
    printed = "".join(output.get("text", "") for output in training)
    assert "Mean score: 0.001234." in printed
    assert "steps/s" not in printed
    assert "image/png" in figure.data
    assert "0.001234" in table.data["text/plain"]
