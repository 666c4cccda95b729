"""Layers, tensor operations and the gradient step on PyTorch.

`paddle_backend` has the same names, and its layers store the same arrays under the same keys.
"""

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, no_grad
from torch.nn import LayerNorm, Module, ModuleList, ReLU, Sequential, Tanh
from torch.nn import MaxPool2d as MaxPool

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
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    return find_device(device)


@contextmanager
def preserved() -> Iterator[None]:
    """Undo `prepare`, and any use of random numbers, afterwards."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(range(torch.cuda.device_count() * torch.cuda.is_initialized())):
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def get_random_state() -> np.ndarray:
    return torch.get_rng_state().numpy()


def set_random_state(state: np.ndarray) -> None:
    torch.set_rng_state(torch.tensor(state))


def find_device(device: str) -> str:
    """Return the device that `device` stands for, or raise ValueError if there is none."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"PyTorch sees {torch.cuda.device_count()} GPUs. Use cpu, or install a CUDA build"
        )
    return device


def uses_bfloat16(precision: str, device: str) -> bool:
    """With "auto", it is used where the hardware has it. Emulated, it is five times as slow."""
    if precision != "auto":
        return precision == "bfloat16"
    if device == "cpu":
        return torch.cpu._is_avx512_bf16_supported()  # so has every processor with AMX
    return torch.cuda.is_bf16_supported(including_emulation=False)


def place(model: nn.Module, device: str) -> None:
    model.to(device)


def upload(array: np.ndarray | Tensor, device: Any) -> Tensor:
    """From pinned memory, a copy joins the GPU's queue. Otherwise it would wait for its end."""
    if isinstance(array, np.ndarray) and array.size and torch.device(device).type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.as_tensor(array, device=device)


def to_tensor(array: np.ndarray | Tensor, model: nn.Module) -> Tensor:
    """Return `array` as a tensor of its own dtype, on the model's device."""
    return upload(array, next(model.parameters()).device)


def tensor_like(array: np.ndarray | Tensor, like: Tensor | None = None) -> Tensor:
    """Return `array` as a tensor of its own dtype, on the device of `like`."""
    return torch.as_tensor(array) if like is None else upload(array, like.device)


def parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array))


def assign(target: Tensor, values: Tensor) -> None:
    target.copy_(values)


def as_float(tensor: Tensor) -> Tensor:
    """Return a float32 copy."""
    return tensor.to(torch.float32, copy=True)


def reinterpret(rows: Tensor, dtype: str) -> Tensor:
    """Read rows of bytes as rows of `dtype`."""
    return rows.view(getattr(torch, dtype))


def pick(table: Tensor, indices: Tensor) -> Tensor:  # [..., A], [...] -> [...]
    return table.gather(-1, indices.long().unsqueeze(-1)).squeeze(-1)


def to_numpy(tensor: np.ndarray | Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy() if isinstance(tensor, Tensor) else np.asarray(tensor)


def log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=-1)


def concatenate(parts: Sequence[Any], axis: int = 0) -> Any:
    """Join arrays, or tensors."""
    join = torch.cat if isinstance(parts[0], Tensor) else np.concatenate
    return join(list(parts), axis)


def uploader(device: str) -> Callable[[np.ndarray], Any]:
    """Return a function, for any thread, that moves an array to `device` while updates go on."""
    if device == "cpu":
        return lambda array: array
    copies = torch.cuda.Stream(device)

    def beside_updates(array: np.ndarray) -> Tensor:
        with torch.cuda.stream(copies):
            tensor = upload(array, device)
        copies.synchronize()
        tensor.record_stream(torch.cuda.default_stream(device))
        return tensor

    return beside_updates


def _initialise(layer: nn.Linear | nn.Conv2d, gain: float) -> None:
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)


class Dense(nn.Linear):
    """A linear layer with orthogonal weights."""

    def __init__(self, inputs: int, outputs: int, gain: float = math.sqrt(2)) -> None:
        super().__init__(inputs, outputs)
        _initialise(self, gain)


class Conv(nn.Conv2d):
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
        super().__init__(inputs, outputs, kernel, stride, padding)
        _initialise(self, gain)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous(memory_format=torch.channels_last))


class Flatten(nn.Module):
    """[N, C, H, W] to [N, H * W * C]: channels last, the order that `Conv` leaves in memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


Standardise = layers.on_backend(layers.Standardise, sys.modules[__name__])
Lstm = layers.on_backend(layers.Lstm, sys.modules[__name__])


def eigenvectors(covariance: Tensor) -> Tensor:  # [n, n] -> [n, n], one in each column
    vectors = torch.linalg.eigh(covariance.double()).eigenvectors
    vectors *= vectors.abs() > 1e-12  # products of smaller ones would be denormal, and slow
    return vectors.to(covariance).contiguous()


def clipped_gradients(
    loss: Tensor, parameters: Sequence[Tensor], max_norm: float, check: bool = True
) -> Tensor:
    """Set each parameter's `grad`, and return the norm that they had.

    With `check`, wait for the device, and raise FloatingPointError if any is not finite.
    """
    for each in parameters:
        each.grad = None
    loss.backward()
    gradients = [p.grad for p in parameters if p.grad is not None]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    if check and not math.isfinite((norm + loss).item()):
        raise FloatingPointError(f"The loss is {loss.item()} and its gradient's norm is {norm}")
    torch._foreach_mul_(gradients, (max_norm / norm).clamp(max=1))
    return norm


class Optimiser:
    """Adam or RMSProp with a clipped gradient norm, whose state is plain arrays."""

    def __init__(self, model: nn.Module, kind: str, epsilon: float, max_grad_norm: float) -> None:
        self._parameters = list(model.parameters())
        self._max_grad_norm = max_grad_norm
        self.native: torch.optim.Optimizer
        if kind == "rmsprop":
            self.native = torch.optim.RMSprop(self._parameters, alpha=0.99, eps=epsilon)
        else:
            self.native = torch.optim.Adam(self._parameters, eps=epsilon, fused=True)

    def minimise(self, loss: Tensor, learning_rate: float, check: bool = True) -> Tensor:
        """Take one step on `clipped_gradients`. If that raises, the weights stay as they are."""
        self.native.zero_grad()
        norm = clipped_gradients(loss, self._parameters, self._max_grad_norm, check)
        for group in self.native.param_groups:
            group["lr"] = learning_rate
        self.native.step()
        return norm

    def get_state(self) -> dict[str, Any]:
        return {
            str(index): {name: to_numpy(value).copy() for name, value in slots.items()}
            for index, slots in self.native.state_dict()["state"].items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        tensors = {
            int(index): {name: torch.tensor(value) for name, value in slots.items()}
            for index, slots in state.items()
        }
        self.native.load_state_dict({**self.native.state_dict(), "state": tensors})
