"""A core gives the same over whole sequences as a step at a time."""

import pytest
import torch

from kraal.models.cores import CORES


@pytest.mark.parametrize("share_of_starts", [0.0, 0.3, 1.0])
@pytest.mark.parametrize("extra_inputs", [0, 2])
@pytest.mark.parametrize("name", CORES)
def test_outputs_states_and_gradients_equal_those_of_single_steps(
    name, extra_inputs, share_of_starts
):
    torch.manual_seed(0)
    core = CORES[name](5, extra_inputs)
    features = torch.randn(9, 4, 5 + extra_inputs, requires_grad=True)
    start, first = torch.randn_like(core.initial_state(4)), torch.rand(9, 4) < share_of_starts
    whole, end = core(features, start, first)

    state, steps = start, []
    for t in range(9):
        state = torch.where(first[t, :, None], core.initial_state(4), state)
        outputs, state = core(features[t : t + 1], state, torch.zeros(1, 4, dtype=torch.bool))
        steps.append(outputs)
    stepped = torch.cat(steps)
    torch.testing.assert_close((whole, end), (stepped, state))

    leaves, weights = [features, *core.parameters()], torch.randn_like(whole)
    found, expected = (torch.autograd.grad(each, leaves, weights) for each in (whole, stepped))
    torch.testing.assert_close(found, expected)
