"""`core=`: a memory of the user's own."""

import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

import kraal
from kraal.envs import Spaces
from kraal.models.cores import lstm
from kraal.models.memory import History, Memory
from tests.changes.parts import Trace

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/attention_core.py"))


@pytest.mark.parametrize("core", ["lstm", "gru", Trace, EXAMPLE["WindowAttention"]])
def test_whole_unrolls_give_what_single_steps_do(core):
    torch.manual_seed(0)
    memory, steps, rows = Memory(core, Spaces((3,), 2), 5, True, True), 13, 4
    features, actions = torch.randn(steps, rows, 5), torch.randint(2, (steps, rows))
    rewards, dones = torch.randn(steps, rows), torch.rand(steps, rows) < 0.2
    states, stepped = [torch.zeros(rows, memory.size)], []
    for t in range(steps):
        recalled, core_state = memory.step(features[t], states[-1])
        states.append(memory.next_state(core_state, actions[t], rewards[t]) * ~dones[t, :, None])
        stepped.append(recalled)
    for start in (0, 5):
        history = History(states[start], actions[start:], rewards[start:], dones[start:])
        whole, last = memory(features[start:], history)
        torch.testing.assert_close(whole, torch.stack(stepped[start:]), atol=1e-5, rtol=0)
        torch.testing.assert_close(last, core_state, atol=1e-5, rtol=0)


def test_the_fused_lstm_has_the_gradients_of_the_loop(monkeypatch):
    torch.manual_seed(0)
    core, inputs = lstm.Lstm(6, 2), torch.randn(9, 3, 8, requires_grad=True)
    state, first = torch.randn(3, 12), torch.rand(9, 3) < 0.3

    def gradients():
        total = sum(each.square().sum() for each in core(inputs, state, first))
        return torch.autograd.grad(total, [inputs, *core.parameters()])

    fused = gradients()
    monkeypatch.setattr(lstm, "FEWEST_FUSED_STEPS", 100)
    torch.testing.assert_close(fused, gradients(), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "impala"])
def test_the_examples_attention_learns_what_needs_a_memory(train, recipe, tmp_path):
    core, env = EXAMPLE["WindowAttention"], EXAMPLE["Echo"]
    settings = {"gamma": 0.5, "target_reward": 8, "total_steps": 40_000, "deterministic": True}
    result = train(recipe, env, core=core, **settings)
    with pytest.raises(kraal.RunError, match="core of its own"):
        kraal.load_policy(result.folder)
    policy = kraal.load_policy(result.folder, core=core)
    assert kraal.evaluate(policy, env).mean > 7.5  # guessing scores 2.5
    if recipe == "ppo":
        assert policy.export(tmp_path / "policy.onnx") < 1e-3


def broken(**methods):
    return type("Mine", (Trace,), methods)


@pytest.mark.parametrize(
    ("core", "message"),
    [
        (lambda: None, "cannot be built.*the number of features"),
        (lambda features: nn.GRU(features, 4), r"that has initial_state\(rows\)"),
        (broken(initial_state=lambda self, rows: torch.zeros(1, rows, 4)), "Mine gives no usable"),
        (broken(forward=lambda self, features, state: None), r"Mine fails on features"),
        (broken(forward=lambda self, features, state, first: features), r"\(outputs, state\)"),
        (broken(forward=lambda self, x, state, first: (x, state[0])), "Keep the shapes the same"),
    ],
)
def test_a_mistake_is_named_before_the_run_starts(train, core, message, tmp_path):
    with pytest.raises(kraal.SettingsError, match=message):
        train("ppo", "CartPole-v1", core=core)
    assert not [*tmp_path.iterdir()]
