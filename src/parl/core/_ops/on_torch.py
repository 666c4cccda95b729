"""Tensor operations and optimisers on PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from kraal.models import torch_backend

NAME = "torch"

pick = torch_backend.pick
no_grad, concat, stack = torch.no_grad, torch.cat, torch.stack
mse = nn.functional.mse_loss


def normal_like(tensor: Tensor) -> Tensor:
    return torch.randn_like(tensor)


def uniform_like(tensor: Tensor) -> Tensor:
    return torch.rand_like(tensor)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype)


def softmax(logits: Tensor) -> Tensor:
    return logits.softmax(-1)


def gather(values: Tensor, index: Tensor) -> Tensor:  # [B, A], [B, 1] of any dtype -> [B, 1]
    """`pick` for columns, without the reshapes that would slow a small DQN's update."""
    return values.gather(1, index.long())


def gradient(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """Differentiate a scalar function, under `no_grad` too. No parameter's `grad` changes."""
    with torch.enable_grad():
        at = at.detach().requires_grad_()
        return torch.autograd.grad(function(at), at)[0]


def zero_parameter(like: Tensor) -> Tensor:  # a scalar
    return like.new_zeros((), requires_grad=True)


def adam(parameters: Iterable[Any], rate: float, epsilon: float = 1e-8) -> Optimizer:
    return torch.optim.Adam(parameters, rate, eps=epsilon)


def rmsprop(parameters: Iterable[Any], rate: float, epsilon: float = 1e-8) -> Optimizer:
    """The decay is 0.99, and `epsilon` is added outside the root."""
    return torch.optim.RMSprop(parameters, rate, alpha=0.99, eps=epsilon)


def set_rate(optimizer: Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate


def descend(
    optimizer: Optimizer, loss: Tensor, max_norm: float | None = None, each: bool = False
) -> None:
    """Take one step. `max_norm` bounds the whole gradient or, with `each`, each parameter's."""
    own = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    optimizer.zero_grad()
    loss.backward(inputs=own)  # an actor's loss need not pay for the critic's gradients
    if max_norm is not None:
        for together in [[p] for p in own] if each else [own]:
            nn.utils.clip_grad_norm_(together, max_norm)
    optimizer.step()


def blend(pairs: Iterable[tuple[Tensor, Tensor]], decay: float) -> None:
    """Set each (source, target) to decay * target + (1 - decay) * source. Integers are copied."""
    with torch.no_grad():
        for source, target in pairs:
            if decay and target.is_floating_point():
                target.lerp_(source.to(target), 1 - decay)
            else:
                target.copy_(source)
