"""Deterministic runs, beside other users of the global generators."""

import dataclasses
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kraal
from kraal.training import callbacks
from tests.training import counting


def draw():
    return [torch.rand(1).item(), np.random.rand(), random.random(), torch.get_num_threads()]


class Drawing:
    """A learner that only notes what it draws."""

    def __init__(self, run):
        self.metrics, self.drawn = run.metrics, [draw()]

    def step(self):
        self.drawn.append(draw())
        threading.Event().wait(0.002)
        self.drawn.append(draw())
        self.metrics.steps += 1

    def policy_weights(self):
        return {"drawn": np.pad(self.drawn, [(0, 99 - len(self.drawn)), (0, 0)])}

    def get_state(self):
        return {"drawn": self.drawn}

    def set_state(self, state):
        self.drawn = state["drawn"]


RECIPE = dataclasses.replace(counting.recipe(), make_learner=Drawing)


@pytest.fixture
def drawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def train(seed, total_steps=10, deterministic=True, **more):
        settings = {"seed": seed, "learner_threads": 1 + seed, "deterministic": deterministic}
        result = kraal.train(RECIPE, total_steps=total_steps, **settings, **more)
        return kraal.store.folder.read_policy(result.folder)["drawn"].tolist()

    return train


def test_runs_in_threads_draw_what_they_draw_alone(drawn):
    alone = [drawn(0), drawn(1)]
    with ThreadPoolExecutor(3) as threads:
        other = threads.submit(drawn, 2, 30, deterministic=False)
        both = [threads.submit(drawn, seed, callbacks=lambda _: draw()) for seed in (0, 1)]
        assert [each.result() for each in both] == alone
        other.result()


def test_callbacks_may_wait_for_each_other(drawn, monkeypatch):
    monkeypatch.setattr(callbacks, "TURN_S", 0.01)
    meeting = threading.Barrier(2, timeout=30)
    with ThreadPoolExecutor(2) as threads:
        both = [threads.submit(drawn, 0, 2, callbacks=lambda _: meeting.wait()) for _ in "ab"]
        assert both[0].result() == both[1].result()


def test_a_resume_goes_on_with_every_generator_and_the_caller_keeps_its_own(drawn):
    torch.manual_seed(5)
    before = torch.get_rng_state()
    drawn(0, 4, run_dir="run")
    assert drawn(0, resume="run") == drawn(0)
    assert torch.equal(torch.get_rng_state(), before)
