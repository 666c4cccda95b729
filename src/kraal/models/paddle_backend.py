"""Layers, tensor operations and the gradient step on Paddle.

`torch_backend` has the same names, and its layers store the same arrays under the same keys.
"""

import math
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn, no_grad
from paddle.nn import Layer as Module
from paddle.nn import LayerList as ModuleList
from paddle.nn import LayerNorm, ReLU, Sequential, Tanh
from paddle.nn import MaxPool2D as MaxPool

from kraal.models import layers

__all__ = [
    "Conv",
    "Dense",
    "Flatten",
    "LayerNorm",
    "Lstm",
    "MaxPool",
    "Module",
    "ModuleList",
    "Optimiser",
    "ReLU",
    "Sequential",
    "Standardise",
    "Tanh",
    "Tensor",
    "clipped_gradients",
    "concatenate",
    "eigenvectors",
    "log_softmax",
    "no_grad",
    "place",
    "prepare",
    "to_numpy",
    "to_tensor",
    "uploader",
]


def prepare(device: str, threads: int, seed: int) -> str:
    """Set this process up for learning, and return the device that `device` stands for."""
    paddle.base.core.set_num_threads(threads)
    paddle.seed(seed)
    device = find_device(device)
    paddle.set_device(_paddle_name(device))
    return device


@contextmanager
def preserved() -> Iterator[None]:
    """Undo the seed and device of `prepare` afterwards. Paddle does not tell its thread count."""
    device, state = paddle.get_device(), paddle.get_rng_state()
    try:
        yield
    finally:
        paddle.set_device(device)
        paddle.set_rng_state(state)


def find_device(device: str) -> str:
    """Return the device that `device` stands for, or raise ValueError if there is none."""
    # Importing Paddle replaces the SIGTERM handler with one that reports a crash and dies.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    gpus = paddle.device.cuda.device_count()
    if device == "auto":
        device = "cuda" if gpus else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpus:
        raise ValueError(f"Paddle sees {gpus} GPUs. Use cpu, or install paddlepaddle-gpu")
    return device


def _paddle_name(device: str) -> str:
    return device.replace("cuda", "gpu")


def place(model: nn.Layer, device: str) -> None:
    model.to(device=_paddle_name(device))


def to_tensor(array: np.ndarray | Tensor, model: nn.Layer) -> Tensor:
    """Return `array` as a tensor of its own dtype, on the model's device."""
    if isinstance(array, Tensor):
        return array
    return paddle.to_tensor(array, place=next(model.named_parameters())[1].place)


def tensor_like(array: np.ndarray | Tensor, like: Tensor | None = None) -> Tensor:
    """Return `array` as a tensor of its own dtype, on the device of `like`."""
    if isinstance(array, Tensor):
        return array
    return paddle.to_tensor(np.ascontiguousarray(array), place=None if like is None else like.place)


def parameter(array: np.ndarray) -> Tensor:
    start = nn.initializer.Assign(array)
    return paddle.create_parameter([*array.shape], "float32", default_initializer=start)


def assign(target: Tensor, values: Tensor) -> None:
    target.set_value(values)


def as_float(tensor: Tensor) -> Tensor:
    """Return a float32 copy."""
    return tensor.clone() if tensor.dtype == paddle.float32 else tensor.astype("float32")


def reinterpret(rows: Tensor, dtype: str) -> Tensor:
    """Read rows of bytes as rows of `dtype`."""
    return rows.contiguous().view(dtype)


def pick(table: Tensor, indices: Tensor) -> Tensor:  # [..., A], [...] -> [...]
    return table.take_along_axis(indices.astype("int64").unsqueeze(-1), -1).squeeze(-1)


def to_numpy(tensor: np.ndarray | Tensor) -> np.ndarray:
    return tensor.numpy() if isinstance(tensor, Tensor) else np.asarray(tensor)


def log_softmax(logits: Tensor) -> Tensor:
    return nn.functional.log_softmax(logits, axis=-1)


def concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    """Join arrays, or tensors."""
    join = paddle.concat if isinstance(parts[0], Tensor) else np.concatenate
    return join(list(parts), axis)


def uploader(device: str) -> Any:
    """Return a function that moves an array to `device`."""
    if device == "cpu":
        return lambda array: array
    return lambda array: paddle.to_tensor(array, place=_paddle_name(device))


class Dense(nn.Layer):
    """A linear layer with orthogonal weights, stored [outputs, inputs] as PyTorch stores them."""

    def __init__(self, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        super().__init__()
        self.weight = self.create_parameter(
            [int(outputs), int(inputs)], default_initializer=nn.initializer.Orthogonal(gain)
        )
        self.bias = self.create_parameter([int(outputs)], is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return paddle.matmul(input, self.weight, transpose_y=True) + self.bias


class Conv(nn.Conv2D):
    """A convolution with orthogonal weights. Sizes are (height, width)."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: tuple[int, int],
        stride: tuple[int, int],
        padding: tuple[int, int],
        gain: float = math.sqrt(2),
    ) -> None:
        weights = nn.initializer.Orthogonal(gain)
        super().__init__(inputs, outputs, kernel, stride, list(padding), weight_attr=weights)


class Flatten(nn.Layer):
    """[N, C, H, W] to [N, H * W * C]: channels last, as on PyTorch."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.transpose([0, 2, 3, 1]).flatten(1)


Standardise = layers.on_backend(layers.Standardise, sys.modules[__name__])
Lstm = layers.on_backend(layers.Lstm, sys.modules[__name__])


def eigenvectors(covariance: Tensor) -> Tensor:  # [n, n] -> [n, n], one in each column
    return paddle.linalg.eigh(covariance.astype("float64"))[1].astype("float32").contiguous()


def clipped_gradients(
    loss: Tensor, parameters: Sequence[Tensor], max_norm: float, check: bool = True
) -> Tensor:
    """As on PyTorch."""
    for each in parameters:
        each.clear_gradient(False)
    loss.backward()
    gradients = [p.grad.detach() for p in parameters if p.grad is not None]
    norm = paddle.add_n([g.square().sum() for g in gradients]).sqrt()
    if check and not math.isfinite((norm + loss).item()):
        raise FloatingPointError(f"The loss is {loss.item()}, its gradient's norm {norm.item()}")
    factor = (max_norm / norm).clip(max=1)
    for gradient in gradients:
        gradient.multiply_(factor)
    return norm


class Optimiser:
    """Adam or RMSProp with a clipped gradient norm, whose state is plain arrays."""

    def __init__(self, model: nn.Layer, kind: str, epsilon: float, max_grad_norm: float) -> None:
        self._parameters = [p for p in model.parameters() if not p.stop_gradient]
        self._max_grad_norm = max_grad_norm
        beta1, beta2 = (0.0, 0.99) if kind == "rmsprop" else (0.9, 0.999)
        self.native = paddle.optimizer.Adam(1e-3, beta1, beta2, epsilon, self._parameters)
        # Paddle creates its state at the first step, under names that count every layer the
        # process has built. Creating it now lets `set_state` find it by position instead.
        self.native._create_accumulators(paddle.base.Program().global_block(), self._parameters)
        if kind == "rmsprop":
            # Paddle's RMSProp adds epsilon under the root and PyTorch's after it. Adam without
            # momentum or bias correction takes PyTorch's step, so one epsilon suits both.
            for slots in self._slots().values():
                slots["beta2_pow_acc"].zero_()

    def minimise(self, loss: Tensor, learning_rate: float, check: bool = True) -> Tensor:
        """Take one step on `clipped_gradients`. If that raises, the weights stay as they are."""
        self.native.clear_grad(set_to_zero=False)
        norm = clipped_gradients(loss, self._parameters, self._max_grad_norm, check)
        self.native.set_lr(learning_rate)
        self.native.step()
        return norm

    def get_state(self) -> dict[str, Any]:
        return {
            index: {name: tensor.numpy() for name, tensor in slots.items()}
            for index, slots in self._slots().items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        own = self._slots()
        if any(set(slots) != set(own.get(index, ())) for index, slots in state.items()):
            raise ValueError(
                "This optimiser state was not saved from this model on Paddle. "
                "Resume with the framework and the model that the run began with."
            )
        for index, slots in state.items():
            for name, array in slots.items():
                own[index][name].set_value(np.asarray(array))

    def _slots(self) -> dict[str, dict[str, Tensor]]:
        return {
            str(index): {name: held[p.name] for name, held in self.native._accumulators.items()}
            for index, p in enumerate(self._parameters)
        }
