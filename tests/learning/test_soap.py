"""SOAP, against Adam and against its defining symmetry."""

import numpy as np
import pytest
import torch

from kraal.algorithms.descent import Optimiser
from kraal.algorithms.optimisers import make_rule
from kraal.learning import soap

EPSILON = 1e-3  # a tiny one would blow rounding errors up into whole steps


def fit(kind, inputs, targets, steps, rate):
    """Return a linear model that starts at zero, and its last loss."""
    model = torch.nn.Linear(inputs.shape[1], targets.shape[1], bias=False)
    torch.nn.init.zeros_(model.weight)
    stepper = optimiser(kind, model)
    for step in range(steps):
        loss = (model(inputs) - targets).square().mean()
        stepper.minimise(loss, rate * (1 - step / steps))
    return model.weight.detach(), loss.item()


def optimiser(kind, model):
    parameters = list(model.parameters())
    return Optimiser(parameters, make_rule(kind, parameters, EPSILON), max_grad_norm=1e9)


@pytest.fixture
def task():
    """Inputs whose directions differ a hundredfold in scale, and are not along the axes."""
    torch.manual_seed(0)
    turn = torch.linalg.qr(torch.randn(6, 6)).Q
    inputs = torch.randn(200, 6) * torch.logspace(0, -2, 6) @ turn
    return inputs, inputs @ torch.randn(6, 9), turn


def test_with_no_axis_to_rotate_it_is_adam(task, monkeypatch):
    monkeypatch.setattr(soap, "LONGEST_AXIS", 1)
    monkeypatch.setattr(soap, "SPLIT_AXIS", 1)
    ours, adams = (fit(kind, *task[:2], 30, 0.05)[0] for kind in ("soap", "adam"))
    torch.testing.assert_close(ours, adams, atol=1e-4, rtol=0)


def test_turning_the_inputs_only_turns_the_weights_which_is_untrue_of_adam(task):
    inputs, targets, turn = task

    def gap(kind):
        plain, turned = (fit(kind, x, targets, 50, 0.02)[0] for x in (inputs, inputs @ turn))
        return (plain @ turn - turned).abs().max() / plain.abs().max()

    assert gap("soap") < 0.05 < 0.3 < gap("adam")


def test_it_fits_correlated_inputs_far_sooner_than_adam(task):
    assert fit("soap", *task[:2], 100, 0.2)[1] < fit("adam", *task[:2], 100, 0.2)[1] / 10


def test_rotation_is_the_product_along_each_axis():
    rng = np.random.default_rng(0)
    tensor, first, last = rng.random((2, 3, 4)), rng.random((2, 2)), rng.random((4, 4))
    expected = np.einsum("abc,ai,ck->ibk", tensor, first, last)
    np.testing.assert_allclose(soap.rotate(tensor, [first, None, last]), expected)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((128, 1152), [128, 36, 32]), ((16, 4, 6, 6), [16, 144]), ((512, 257), [16, 32, 257])],
)
def test_long_axes_are_split_where_they_can_be(shape, axes):
    assert soap.axes_of(shape) == axes


def test_when_the_eigensolver_fails_learning_goes_on_in_the_last_basis(task, monkeypatch):
    solve, calls = torch.linalg.eigh, []

    def fail_after_the_first_bases(matrix):
        calls.append(matrix)
        if len(calls) > 2:
            raise torch.linalg.LinAlgError("The algorithm failed to converge")
        return solve(matrix)

    monkeypatch.setattr(torch.linalg, "eigh", fail_after_the_first_bases)
    failing = fit("soap", *task[:2], 50, 0.02)[0]
    assert len(calls) == 6
    monkeypatch.undo()
    monkeypatch.setattr(soap, "BASIS_INTERVAL", 1000)
    torch.testing.assert_close(failing, fit("soap", *task[:2], 50, 0.02)[0])
