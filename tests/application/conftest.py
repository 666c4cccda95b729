import importlib
from pathlib import Path

import pytest

import kraal
from kraal.recipes.impala import files
from kraal.training.resolve import resolve_arguments
from tests.inline import inline_engine

TINY = {
    "env_name": "CartPole-v1",
    "master_address": "local",
    "device": "cpu",
    "actor_num": 1,
    "env_num": 3,  # so that batches of two unrolls cut samples
    "sample_batch_steps": 4,
    "train_batch_size": 8,
    "total_steps": 48,
    "hidden_size": 8,
    "optimizer": "adam",
    "deterministic": True,
}


class Copy:
    """A copy of the six files, which trains inside the test's process."""

    def __init__(self, folder: Path):
        self.folder, self.run, self.learner, self.policy = folder, folder / "run", None, None
        files.copy_to(folder)

    def replace(self, name, old, new):
        text = (self.folder / name).read_text()
        assert text.count(old) == 1
        (self.folder / name).write_text(text.replace(old, new))

    def append(self, name, lines):
        with (self.folder / name).open("a") as file:
            file.write(f"\n{lines}\n")

    def settings(self, **flags):
        with files.importing_from(self.folder):
            return resolve_arguments(importlib.import_module("train").RECIPE, flags).settings

    def train(self, **flags):
        if "resume" not in flags:
            flags = TINY | {"run_dir": self.run} | flags
        with files.importing_from(self.folder), inline_engine():
            result = kraal.train(importlib.import_module("train").RECIPE, **flags)
            self.learner = importlib.import_module("learner")
            self.policy = result.policy  # it is built on first use, from the copy's model
        return result


@pytest.fixture
def app(tmp_path):
    return Copy(tmp_path / "app")


@pytest.fixture
def stock(tmp_path):
    return Copy(tmp_path / "stock")
