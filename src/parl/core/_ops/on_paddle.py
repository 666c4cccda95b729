"""Tensor operations and optimisers on Paddle."""

from collections.abc import Callable, Iterable
from typing import Any

import paddle
from paddle import Tensor, nn
from paddle.optimizer import Optimizer

from kraal.models import paddle_backend

NAME = "paddle"
_FLOATS = paddle.float32, paddle.float64, paddle.float16, paddle.bfloat16

pick = paddle_backend.pick
no_grad, concat, stack = paddle.no_grad, paddle.concat, paddle.stack
softmax, mse = nn.functional.softmax, nn.functional.mse_loss


def normal_like(tensor: Tensor) -> Tensor:
    return paddle.randn(tensor.shape, tensor.dtype)


def uniform_like(tensor: Tensor) -> Tensor:
    return paddle.rand(tensor.shape, tensor.dtype)


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    return tensor.astype(dtype)


def gather(values: Tensor, index: Tensor) -> Tensor:  # [B, A], [B, 1] of any dtype -> [B, 1]
    """`pick` for columns, without the reshapes that would slow a small DQN's update."""
    whole = index.dtype in (paddle.int32, paddle.int64)
    return paddle.index_sample(values, index if whole else index.astype("int64"))


def gradient(function: Callable[[Tensor], Tensor], at: Tensor) -> Tensor:
    """Differentiate a scalar function, under `no_grad` too. No parameter's `grad` changes."""
    with paddle.enable_grad():
        at = at.detach()
        at.stop_gradient = False
        return paddle.grad(function(at), at)[0]


def zero_parameter(like: Tensor) -> Tensor:  # a scalar
    return paddle.create_parameter([], like.dtype, default_initializer=nn.initializer.Constant())


def adam(parameters: Iterable[Any], rate: float, epsilon: float = 1e-8) -> Optimizer:
    return paddle.optimizer.Adam(rate, epsilon=epsilon, parameters=list(parameters))


def rmsprop(parameters: Iterable[Any], rate: float, epsilon: float = 1e-8) -> Optimizer:
    """The decay is 0.99, and `epsilon` is added under the root."""
    return paddle.optimizer.RMSProp(rate, rho=0.99, epsilon=epsilon, parameters=list(parameters))


def set_rate(optimizer: Optimizer, rate: float) -> None:
    optimizer.set_lr(rate)


def descend(
    optimizer: Optimizer, loss: Tensor, max_norm: float | None = None, each: bool = False
) -> None:
    """Take one step. `max_norm` bounds the whole gradient or, with `each`, each parameter's."""
    optimizer.clear_grad(set_to_zero=False)
    loss.backward()
    if max_norm is not None:
        listed = optimizer._parameter_list  # parameters, or groups of them
        own = [p for item in listed for p in (item["params"] if isinstance(item, dict) else [item])]
        clip = nn.ClipGradByNorm(max_norm) if each else nn.ClipGradByGlobalNorm(max_norm)
        for parameter, clipped in clip([(p, p.grad) for p in own if p.grad is not None]):
            parameter.grad = clipped
    optimizer.step()


def blend(pairs: Iterable[tuple[Tensor, Tensor]], decay: float) -> None:
    """Set each (source, target) to decay * target + (1 - decay) * source. Integers are copied."""
    shares: dict[Any, Tensor] = {}  # lerp_ would turn a float into a new tensor at every call
    with paddle.no_grad():
        for source, target in pairs:
            if decay and (dtype := target.dtype) in _FLOATS:
                if dtype not in shares:
                    shares[dtype] = paddle.full([], 1 - decay, dtype)
                target.lerp_(source, shares[dtype])
            else:
                paddle.assign(source, target)
