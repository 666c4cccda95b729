"""What a GPU asks of an update, checked without one. tests/test_cuda.py needs a real one."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import impala_config
from kraal.algorithms import gpu
from kraal.algorithms.graphs import Graphed, Watch, graphed_objective
from kraal.algorithms.impala import Impala
from kraal.algorithms.ppo import Ppo
from kraal.algorithms.sac import Sac
from kraal.collect import unrolls
from kraal.models.torch_backend import upload
from kraal.replay.on_device import DeviceReplay
from kraal.replay.uniform import UniformReplay
from tests.api.tasks import MaskedRecall, PictureAndVector, SteerByBoth
from tests.big.graphs import Graph, acted_out
from tests.impala.support import actor_and_agent, vector_config
from tests.sac.support import make_sac

ADAM = {"optimizer": "adam", "total_steps": 400}


@pytest.mark.parametrize(
    ("recipe", "env", "settings"),
    [
        ("impala", "CartPole-v1", ADAM | {"max_episode_steps": 5, "lstm": True}),
        ("impala", PictureAndVector, ADAM | {"optimizer": "soap", "learning_starts": 0}),
        ("ppo", MaskedRecall, ADAM | {"lstm": True}),
        ("sac", SteerByBoth, {"total_steps": 104}),
    ],
)
def test_an_update_reads_nothing_back(train, monkeypatch, recipe, env, settings):

    cls, watches = {"impala": Impala, "ppo": Ppo, "sac": Sac}[recipe], []
    update = cls.update

    def watched(*args, **kwargs):
        watches.append(Watch())
        with watches[-1], Conversions(watches[-1].readbacks):
            return update(*args, **kwargs)

    monkeypatch.setattr(cls, "update", watched)
    train(recipe, env, **settings)
    later = watches[1:16]  # SOAP's solver reports its status, in the first update of every 20
    assert later and all(each.trace and not each.readbacks for each in later)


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


@pytest.mark.parametrize(
    "config",
    [
        impala_config.config | {"env_num": 2, "sample_batch_steps": 3},
        vector_config("Counter", env_num=2, sample_batch_steps=3, lstm=True),
    ],
    ids=["pong", "lstm-with-time-outs"],
)
def test_impalas_graph_makes_the_same_updates(config):
    (actor, eager), (_, graphed) = actor_and_agent(config), actor_and_agent(config)
    with acted_out():
        graphed.alg.objective = graphed_objective(graphed.alg.objective, graphed.alg.model, "cpu")
        for update in range(9):
            batch = unrolls.unpack(actor.sample())
            schedules = 1e-3 / (1 + update), -0.1 / (1 + update)
            figures = [each.learn(batch, *schedules) for each in (eager, graphed)]
            torch.testing.assert_close(*figures)
    assert Graph.replays >= 4
    torch.testing.assert_close(graphed.get_weights(), eager.get_weights())


def test_ppos_graph_makes_the_same_updates(train, monkeypatch):
    def weights():
        result = train("ppo", MaskedRecall, total_steps=256, lstm=True, deterministic=True)
        return result.policy._network.state_dict()

    def capture(ppo, model, settings, device):
        ppo.objective = graphed_objective(ppo.objective, model, device)

    expected = weights()
    monkeypatch.setattr(gpu, "capture_objective", capture)
    with acted_out():
        torch.testing.assert_close(weights(), expected)
    assert Graph.replays >= 4


def transitions(rng, count):
    rows = {"obs": (5,), "next_obs": (5,), "actions": (3,), "rewards": ()}
    rows = {k: rng.standard_normal((count, *shape), np.float32) for k, shape in rows.items()}
    return rows | {"terminated": rng.random(count) < 0.2}


def test_sacs_graph_makes_the_same_updates():
    eager, graphed = (make_sac(policy_update_interval=2) for _ in range(2))
    rng, noise = np.random.default_rng(0), torch.randn(16, 3)
    with acted_out():
        gpu.capture_sac(graphed, "cpu")
        assert graphed.noise.standard_normal((16, 3), np.float32).std() > 0.5
        eager.noise = graphed.noise = SimpleNamespace(standard_normal=lambda *_: noise)
        for _ in range(12):
            batch = {name: torch.tensor(rows) for name, rows in transitions(rng, 16).items()}
            torch.testing.assert_close(graphed.update(batch), eager.update(batch))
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


@pytest.mark.parametrize("free", [10**9, 100])
def test_a_replay_on_the_device_draws_the_same_rows(free, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, free))
    plain, on_device, rng = (
        UniformReplay(20),
        DeviceReplay(20, "cpu", upload),
        np.random.default_rng(0),
    )
    for seed, count in enumerate([7, 9, 8, 45, 3]):
        plain.add(rows := transitions(rng, count))
        on_device.set_state(plain.get_state()) if seed == 3 else on_device.add(rows)
        found, expected = (r.sample(50, np.random.default_rng(seed)) for r in (on_device, plain))
        np.testing.assert_equal({k: v.numpy() for k, v in found.items()}, expected)
    assert ("stays on the host" in caplog.text) == (free == 100)


def test_bfloat16_is_used_inside_the_trunk_alone():
    actor, agent = actor_and_agent(impala_config.config | {"env_num": 2})
    model, obs, outputs = agent.alg.model, torch.tensor(actor.envs.obs), []
    for precision in ("auto", "bfloat16"):  # on a CPU, auto is float32
        settings = SimpleNamespace(precision=precision, encoder=None)
        gpu.set_precision(model, settings, actor.envs.spaces, "cpu")
        outputs.append(model.policy(obs))
    assert outputs[1].dtype == torch.float32
    assert 0 < (outputs[1] - outputs[0]).abs().max() < 0.05 * outputs[0].abs().max()
