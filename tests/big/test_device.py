"""What a GPU asks of an update, checked without one. tests/test_cuda.py needs a real one."""

import itertools

import numpy as np
import pytest
import torch

from kraal.algorithms import base, sac
from kraal.algorithms.graphs import Graphed, Watch
from kraal.algorithms.impala import Impala
from kraal.algorithms.ppo import Ppo
from kraal.algorithms.sac import Sac
from kraal.settings.groups import AlgorithmSettings
from kraal.store.folder import read_policy
from tests.api.tasks import MaskedRecall, PictureAndVector, SteerByBoth
from tests.big.graphs import Graph, acted_out
from tests.impala.support import learner_for
from tests.sac.support import make_sac, update

ADAM = {"optimizer": "adam", "total_steps": 400}


@pytest.fixture(autouse=True)
def lstm_as_on_a_gpu(monkeypatch):
    """Its fused form reads the episodes' starts on the host, and so is used only on a CPU."""
    monkeypatch.setattr("kraal.models.cores.lstm.FEWEST_FUSED_STEPS", 10**9)


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("impala", "CartPole-v1", ADAM | {"max_episode_steps": 5, "lstm": True}),
        ("impala", PictureAndVector, ADAM | {"optimizer": "soap", "learning_starts": 0}),
        ("ppo", MaskedRecall, ADAM | {"lstm": True, "total_steps": 256}),
        ("ppo", MaskedRecall, ADAM | {"core": "gru", "total_steps": 256}),
        ("sac", SteerByBoth, {"total_steps": 104}),
    ],
)
def test_an_update_reads_nothing_back(train, monkeypatch, recipe, env, settings):

    cls, watches = {"impala": Impala, "ppo": Ppo, "sac": Sac}[recipe], []
    unwatched = cls.update
    monkeypatch.setattr(AlgorithmSettings, "captures_graphs", lambda self, device: False)

    def watched(*args, **kwargs):
        watches.append(Watch())
        with watches[-1], Conversions(watches[-1].readbacks):
            return unwatched(*args, **kwargs)

    monkeypatch.setattr(cls, "update", watched)
    train(recipe, env, **settings)
    later = watches[1:16]  # SOAP's solver reports its status, in the first update of every 20
    assert later and all(each.trace for each in later)
    assert [each.readbacks for each in later if each.readbacks] == []


class Conversions(torch.overrides.TorchFunctionMode):
    """On a CPU these run no operation that `Watch` would see."""

    def __init__(self, found):
        super().__init__()
        self.found = found

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", "") in ("numpy", "tolist", "cpu", "__array__"):
            self.found.append(func.__name__)
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("read", [float, torch.nonzero, np.asarray, lambda x: x[x > 0]])
def test_a_read_back_would_be_seen(read):
    with Watch() as watch, Conversions(watch.readbacks):
        read(torch.ones(1)[0] if read is float else torch.ones(2))
    assert watch.readbacks


def always_capture(monkeypatch):
    """Take the path of a GPU."""
    start = base.SingleLoss.start

    def start_with_graph(self, device, graphs=False):
        start(self, device)
        self._cuda_graph = Graphed(self._differentiate, device)

    monkeypatch.setattr(base.SingleLoss, "start", start_with_graph)


@pytest.mark.parametrize(
    ("env", "core"), [("PongNoFrameskip-v4", None), ("Counter", "lstm"), ("Counter", "gru")]
)
def test_impalas_graph_makes_the_same_updates(env, core, monkeypatch):
    eager = learner_for(env, env_num=2, sample_batch_steps=3, core=core)
    always_capture(monkeypatch)
    with acted_out():
        graphed = learner_for(env, env_num=2, sample_batch_steps=3, core=core)
        for count in range(1, 10):  # some of Counter's batches have time-outs
            schedules = {"entropy_bonus": 0.1 / count, "clip_ratio": 0.1 / count}
            batch = eager.batch_of(eager.next_unroll())._replace(gamma=1 / count, **schedules)
            figures = [each.algorithm.update(batch, 1e-3 / count) for each in (eager, graphed)]
            torch.testing.assert_close(*figures)
            assert graphed.algorithm.features.grad_fn is None
    assert Graph.replays >= 4
    torch.testing.assert_close(graphed.policy_weights(), eager.policy_weights())


def test_ppos_graph_makes_the_same_updates(train, monkeypatch):
    def weights():
        result = train("ppo", MaskedRecall, total_steps=256, lstm=True, deterministic=True)
        return read_policy(result.folder)

    expected = weights()
    always_capture(monkeypatch)
    with acted_out():
        torch.testing.assert_close(weights(), expected)
    assert Graph.replays >= 4


def transitions(rng, count):
    rows = {"obs": (5,), "next_obs": (5,), "actions": (3,), "rewards": ()}
    rows = {k: rng.standard_normal((count, *shape), np.float32) for k, shape in rows.items()}
    return rows | {"terminated": rng.random(count) < 0.2}


def test_sacs_graph_makes_the_same_updates():
    rng = np.random.default_rng(0)
    with acted_out():
        eager, graphed = (make_sac(policy_update_interval=2) for _ in range(2))
        graphed._run = sac._on_cuda(graphed._step, "cpu")
        for _ in range(12):
            batch = {name: torch.tensor(rows) for name, rows in transitions(rng, 16).items()}
            torch.testing.assert_close(update(graphed, batch), update(eager, batch))
    assert Graph.replays == 6
    torch.testing.assert_close(graphed.get_state()["weights"], eager.get_state()["weights"])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, count: x * float(x.sum()), "_local_scalar_dense.default needs the host"),
        (lambda x, count: x * torch.tensor([1.0, 2.0]), "needs the host"),
        (lambda x, count: x * count, "differ from call to call"),
        (lambda x, count: x.view(3) if count == 3 else x * 2, "invalid for input"),
    ],
)
def test_what_cannot_be_captured_runs_without_and_says_so(function, cause, caplog):
    counts, x = itertools.count(), torch.ones(2)
    with acted_out():
        graphed = Graphed(lambda x: function(x, next(counts)), "cpu")
        results = [graphed(x) for _ in range(6)]
    torch.testing.assert_close(results[-1], function(x, next(counts) - 1))
    assert Graph.replays == 0 and len(caplog.records) == 1
    assert "without CUDA graphs" in caplog.text and cause in caplog.text


def test_bfloat16_is_used_inside_the_trunk_alone():
    outputs = []
    for precision in ("auto", "bfloat16"):  # on a CPU, auto is float32
        learner = learner_for("PongNoFrameskip-v4", env_num=2, precision=precision)
        outputs.append(learner.network.policy(torch.tensor(learner.actor.envs.obs)))
    assert outputs[1].dtype == torch.float32
    assert 0 < (outputs[1] - outputs[0]).abs().max() < 0.05 * outputs[0].abs().max()
