"""Layers, tensor operations and the gradient step on Paddle.

`torch_backend` has the same names, and its layers store the same arrays under the same keys.
"""

import math
import signal
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, nn, no_grad
from paddle.nn import LayerNorm, ReLU, Sequential, Tanh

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
    paddle.base.core.set_num_threads(threads)
    paddle.seed(seed)
    # Importing Paddle replaces the SIGTERM handler with one that reports a crash and dies.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    gpus = paddle.device.cuda.device_count()
    if device == "auto":
        device = "cuda" if gpus else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpus:
        raise ValueError(f"Paddle sees {gpus} GPUs. Use cpu, or install paddlepaddle-gpu")
    paddle.set_device(_paddle_name(device))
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


def to_numpy(tensor: np.ndarray | Tensor) -> np.ndarray:
    return tensor.numpy() if isinstance(tensor, Tensor) else np.asarray(tensor)


def log_softmax(logits: Tensor) -> Tensor:
    return nn.functional.log_softmax(logits, axis=-1)


def concatenate(parts: Sequence[Any]) -> Any:
    """Join arrays, or tensors, along their first axis."""
    return paddle.concat(list(parts)) if isinstance(parts[0], Tensor) else np.concatenate(parts)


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
    ) -> None:
        weights = nn.initializer.Orthogonal(math.sqrt(2))
        super().__init__(inputs, outputs, kernel, stride, list(padding), weight_attr=weights)


class Flatten(nn.Layer):
    """[N, C, H, W] to [N, H * W * C]: channels last, as on PyTorch."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps.transpose([0, 2, 3, 1]).flatten(1)


class Standardise(nn.Layer):
    """Turns raw observations into float32 (x - mean) / sqrt(variance + floor), clipped.

    Only `observe` changes the statistics. They are buffers, so they travel with the weights.
    """

    def __init__(self, shape: tuple[int, ...], floor: float, clip: float) -> None:
        super().__init__()
        self.floor, self.clip = floor, clip
        self.register_buffer("mean", paddle.zeros(shape))
        self.register_buffer("variance", paddle.ones(shape))
        self.register_buffer("samples", paddle.zeros([1], "int64"))

    def observe(self, obs: np.ndarray) -> None:
        old = Moments(self.mean.numpy(), self.variance.numpy(), self.samples.item())
        new = add_batch(old, obs)
        self.mean.set_value(new.mean)
        self.variance.set_value(new.variance)
        self.samples.set_value(np.array([new.samples], np.int64))

    def forward(self, obs: Tensor) -> Tensor:
        scale = (self.variance + self.floor).rsqrt()
        return ((obs.astype("float32") - self.mean) * scale).clip(-self.clip, self.clip)


class Lstm(nn.Layer):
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
        rows = drive.reshape([*keep.shape, -1]).unbind(1)
        for row, kept in zip(rows, keep.unsqueeze(-1).unbind(1), strict=True):
            hidden, cell = (state * kept).chunk(2, axis=1)
            enter, forget, new, leave = (row + self.from_state(hidden)).chunk(4, axis=1)
            cell = (forget + 1).sigmoid() * cell + enter.sigmoid() * new.tanh()
            state = paddle.concat([leave.sigmoid() * cell.tanh(), cell], axis=1)
            states.append(state)
        return paddle.stack(states, axis=1).flatten(0, 1)


def eigenvectors(covariance: Tensor) -> Tensor:  # [n, n] -> [n, n], one in each column
    return paddle.linalg.eigh(covariance.astype("float64"))[1].astype("float32").contiguous()


def clipped_gradients(loss: Tensor, parameters: Sequence[Tensor], max_norm: float) -> None:
    """Set each parameter's `grad`, or raise FloatingPointError if any is not finite."""
    for parameter in parameters:
        parameter.clear_gradient(False)
    loss.backward()
    gradients = [p.grad.detach() for p in parameters if p.grad is not None]
    norm = math.sqrt(paddle.add_n([g.square().sum() for g in gradients]).item())
    if not math.isfinite(norm + loss.item()):
        raise FloatingPointError(f"The loss is {loss.item()} and its gradient's norm is {norm}")
    if norm > max_norm:
        for gradient in gradients:
            gradient.scale_(max_norm / norm)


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

    def minimise(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step, or raise FloatingPointError and leave the weights as they are."""
        self.native.clear_grad(set_to_zero=False)
        clipped_gradients(loss, self._parameters, self._max_grad_norm)
        self.native.set_lr(learning_rate)
        self.native.step()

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
