"""Gradients that were worked out elsewhere, in a form that any optimiser can take."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# From a batch to the loss that an update minimises, and figures about it.
Objective = Callable[..., tuple[Tensor, dict[str, Tensor]]]


class _Given(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: Any, *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *ctx.gradients


def with_gradients(
    loss: Tensor, parameters: Sequence[Tensor], gradients: Sequence[Tensor | None]
) -> Tensor:
    """Return the value of `loss`, whose `backward()` gives the parameters these gradients."""
    return _Given.apply(loss.detach(), gradients, *parameters)


def trained(model: torch.nn.Module) -> list[Tensor]:
    return [each for each in model.parameters() if each.requires_grad]
