"""Graphs on a CPU give the bits of the update that they repeat."""

import numpy as np
import pytest
import torch

from kraal.algorithms import Impala, cpu_graphs
from kraal.algorithms.cpu_graphs import CpuGraphed
from kraal.recipes.impala import trainer
from kraal.store.folder import read_policy
from tests.api import tasks
from tests.api.conftest import train  # noqa: F401


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("ppo", tasks.Mixed, {"total_steps": 512}),
        ("ppo", tasks.MaskedRecall, {"total_steps": 512, "core": "gru", "optimizer": "adam"}),
        ("impala", tasks.Masked, {"total_steps": 512}),
        ("dqn", tasks.Masked, {"total_steps": 160}),
        ("sac", tasks.Steer, {"total_steps": 130}),
        (
            "sac",
            tasks.Steer,
            {"total_steps": 130, "preset": "crossq", "critic_size": 8, "precision": "float32"},
        ),
    ],
)
def test_each_recipe_ends_with_the_same_weights(train, recipe, env, settings, monkeypatch):  # noqa: F811
    calls, real = [], cpu_graphs._Graph.__call__
    monkeypatch.setattr(cpu_graphs._Graph, "__call__", lambda *args: calls.append(1) or real(*args))
    weights = []
    for warm_up in (10**9, 2):
        monkeypatch.setattr(cpu_graphs, "WARM_UP_CALLS", warm_up)
        weights.append(read_policy(train(recipe, env, deterministic=True, **settings).folder))
    assert len(calls) > 8
    np.testing.assert_equal(*weights)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, count: x * x.sum().item(),
        lambda x, count: x[x > 0].sum(),
        lambda x, count: x + next(count),
    ],
)
def test_what_a_graph_cannot_repeat_runs_as_it_is(function):
    counts = iter(range(100))
    graphed = CpuGraphed(lambda x: {"y": function(x, counts)})
    for _ in range(cpu_graphs.WARM_UP_CALLS + 1):
        graphed(torch.randn(4))
    assert not graphed.graphs


def test_a_graph_changes_state_once_a_call_and_takes_new_floats():
    total = torch.zeros(2)
    graphed = CpuGraphed(lambda x, rate: {"total": total.add_(rate * x).sum()})
    results = [graphed(torch.ones(2), float(rate))["total"].item() for rate in range(100)]
    assert results == [rate * (rate + 1) for rate in range(100)]
    assert graphed.graphs


def test_impala_has_one_graph_for_any_few_time_outs_and_learns_the_same(train, monkeypatch):  # noqa: F811
    counts, real = {1: set(), 8: set()}, Impala.update
    weights = []
    for multiple, seen in counts.items():

        def update(self, batch, lr, seen=seen):
            seen.add(len(batch.final_places))
            return real(self, batch, lr)

        monkeypatch.setattr(Impala, "update", update)
        monkeypatch.setattr(trainer, "TIME_OUTS", multiple)
        sizes = {"env_num": 4, "train_batch_size": 32, "max_episode_steps": 11, "epochs": 1}
        settings = sizes | {"total_steps": 320, "optimizer": "adam", "deterministic": True}
        weights.append(read_policy(train("impala", "CartPole-v1", **settings).folder))
    assert len(counts[1] - {0}) > 1
    assert counts[8] - {0} == {8}
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, atol=1e-4)
