"""Layers, tensor operations and the gradient step on PyTorch.

`paddle_backend` has the same names, and its layers store the same arrays under the same keys.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn, no_grad
from torch.nn import LayerNorm, ReLU, Sequential, Tanh

from kraal.learning.moments import Moments, add_batch

__all__ = [
    "Conv",
    "Dense",
    "Flatten",
    "LayerNorm",
    "Lstm",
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
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"PyTorch sees {torch.cuda.device_count()} GPUs. Use cpu, or install a CUDA build"
        )
    return device


def place(model: nn.Module, device: str) -> None:
    model.to(device)


def to_tensor(array: np.ndarray | Tensor, model: nn.Module) -> Tensor:
    """Return `array` as a tensor of its own dtype, on the model's device."""
    return torch.as_tensor(array, device=next(model.parameters()).device)


def to_numpy(tensor: np.ndarray | Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy() if isinstance(tensor, Tensor) else np.asarray(tensor)


def log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=-1)


def concatenate(parts: Sequence[Any]) -> Any:
    """Join arrays, or tensors, along their first axis."""
    return torch.cat(list(parts)) if isinstance(parts[0], Tensor) else np.concatenate(parts)


def uploader(device: str) -> Callable[[np.ndarray], Any]:
    """Return a function, for any thread, that moves an array to `device` while updates go on."""
    if device == "cpu":
        return lambda array: array
    copies = torch.cuda.Stream(device)

    def upload(array: np.ndarray) -> Tensor:
        with torch.cuda.stream(copies):
            tensor = torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
        copies.synchronize()
        tensor.record_stream(torch.cuda.default_stream(device))
        return tensor

    return upload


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
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding)
        _initialise(self, math.sqrt(2))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.contiguous(memory_format=torch.channels_last))


class Flatten(nn.Module):
    """[N, C, H, W] to [N, H * W * C]: channels last, the order that `Conv` leaves in memory."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


class Standardise(nn.Module):
    """Turns raw observations into float32 (x - mean) / sqrt(variance + floor), clipped.

    Only `observe` changes the statistics. They are buffers, so they travel with the weights.
    """

    mean: Tensor
    variance: Tensor
    samples: Tensor

    def __init__(self, shape: tuple[int, ...], floor: float, clip: float) -> None:
        super().__init__()
        self.floor, self.clip = floor, clip
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.ones(shape))
        self.register_buffer("samples", torch.zeros(1, dtype=torch.int64))

    def observe(self, obs: np.ndarray) -> None:
        old = Moments(to_numpy(self.mean), to_numpy(self.variance), int(self.samples))
        new = add_batch(old, obs)
        self.mean.copy_(torch.from_numpy(new.mean))
        self.variance.copy_(torch.from_numpy(new.variance))
        self.samples += len(obs)

    def scale(self) -> Tensor:
        return (self.variance + self.floor).rsqrt()

    def forward(self, obs: Tensor) -> Tensor:
        centred = obs.to(torch.float32, copy=True).sub_(self.mean)
        return centred.mul_(self.scale()).clamp_(-self.clip, self.clip)


class Lstm(nn.Module):
    """An LSTM whose state, h and c side by side, is cleared where an episode starts."""

    def __init__(self, inputs: int, size: int, hints: int) -> None:
        super().__init__()
        self.size = size
        self.from_features = Dense(inputs, 4 * size, gain=1.0)
        # Hints are few, so they need weights near 1 to reach the gates' non-linear range.
        self.from_hints = Dense(hints, 4 * size, gain=math.sqrt(4 * size)) if hints else None
        self.from_state = Dense(size, 4 * size, gain=1.0)

    def forward(
        self,
        features: Tensor,  # [B * T, inputs], one unroll after another
        hints: Tensor,  # [B * T, hints]
        keep: Tensor,  # [B, T] 0.0 where the row starts an episode, else 1.0
        state: Tensor,  # [B, 2 * size] from before the first row
    ) -> Tensor:  # [B * T, 2 * size] the state after each row; its first half is the output
        drive = self.from_features(features)
        if self.from_hints is not None:
            drive = drive + self.from_hints(hints)
        states = []
        for t, row in enumerate(drive.unflatten(0, keep.shape).unbind(1)):
            hidden, cell = (state * keep[:, t, None]).chunk(2, dim=1)
            enter, forget, new, leave = (row + self.from_state(hidden)).chunk(4, dim=1)
            cell = (forget + 1).sigmoid() * cell + enter.sigmoid() * new.tanh()
            state = torch.cat([leave.sigmoid() * cell.tanh(), cell], dim=1)
            states.append(state)
        return torch.stack(states, dim=1).flatten(0, 1)


def eigenvectors(covariance: Tensor) -> Tensor:  # [n, n] -> [n, n], one in each column
    vectors = torch.linalg.eigh(covariance.cpu().double()).eigenvectors
    vectors[vectors.abs() < 1e-12] = 0  # products of these would be denormal, and slow
    return vectors.to(covariance).contiguous()


def clipped_gradients(loss: Tensor, parameters: Sequence[Tensor], max_norm: float) -> None:
    """Set each parameter's `grad`, or raise FloatingPointError if any is not finite."""
    for parameter in parameters:
        parameter.grad = None
    loss.backward()
    gradients = [p.grad for p in parameters if p.grad is not None]
    norm = math.hypot(*torch.stack(torch._foreach_norm(gradients)).tolist())
    if not math.isfinite(norm + loss.item()):
        raise FloatingPointError(f"The loss is {loss.item()} and its gradient's norm is {norm}")
    if norm > max_norm:
        torch._foreach_mul_(gradients, max_norm / norm)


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

    def minimise(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step, or raise FloatingPointError and leave the weights as they are."""
        self.native.zero_grad()
        clipped_gradients(loss, self._parameters, self._max_grad_norm)
        for group in self.native.param_groups:
            group["lr"] = learning_rate
        self.native.step()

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
