"""Operations on Paddle. `on_torch` has the same names, and says what each does."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.optimizer import Optimizer

NAME = "paddle"
_FLOATS = paddle.float32, paddle.float64, paddle.float16, paddle.bfloat16

no_grad, concat, stack = paddle.no_grad, paddle.concat, paddle.stack
softmax, log_softmax, mse = nn.functional.softmax, nn.functional.log_softmax, nn.functional.mse_loss


def find_device(device: str) -> str:
    # Importing Paddle replaces the SIGTERM handler with one that reports a crash and dies.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    gpus = paddle.device.cuda.device_count()
    if device == "auto":
        device = "cuda" if gpus else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= gpus:
        raise ValueError(f"Paddle sees {gpus} GPUs. Use cpu, or install paddlepaddle-gpu")
    return device


def prepare(device: str, threads: int, seed: int) -> None:
    paddle.base.core.set_num_threads(threads)
    paddle.seed(seed)
    paddle.set_device(device.replace("cuda", "gpu"))


@contextmanager
def preserved() -> Iterator[None]:
    """Paddle does not tell its thread count, so that stays as `prepare` set it."""
    device, state = paddle.get_device(), paddle.get_rng_state()
    try:
        yield
    finally:
        paddle.set_device(device)
        paddle.set_rng_state(state)


def place(model: nn.Layer, device: str) -> None:
    model.to(device=device.replace("cuda", "gpu"))


def to_tensor(array: np.ndarray | Tensor, like: Tensor) -> Tensor:
    if isinstance(array, Tensor):
        return array
    return paddle.to_tensor(np.asarray(array, order="C"), place=like.place)


def to_numpy(tensor: np.ndarray | Tensor) -> np.ndarray:
    return tensor.numpy() if isinstance(tensor, Tensor) else np.asarray(tensor)


def as_float(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.dtype == paddle.float32 else tensor.astype("float32")


def pick(table: Tensor, indices: Tensor) -> Tensor:
    return table.take_along_axis(indices.astype("int64").unsqueeze(-1), -1).squeeze(-1)


def eigenvectors(covariance: Tensor) -> Tensor | None:
    try:
        vectors = paddle.linalg.eigh(covariance.astype("float64"))[1]
    except RuntimeError:  # it has no class of its own for a solver that fails
        return None
    return vectors.astype("float32").contiguous()


def backward(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor | None]:
    for each in parameters:
        each.clear_gradient(False)
    loss.backward()
    return [None if each.grad is None else each.grad.detach() for each in parameters]


def clip_norm(gradients: list[Tensor], max_norm: float) -> Tensor:
    norm = paddle.add_n([each.square().sum() for each in gradients]).sqrt()
    factor = (max_norm / norm).clip(max=1)
    for each in gradients:
        each.multiply_(factor)
    return norm


def normal_like(tensor: Tensor) -> Tensor:
    return paddle.randn(tensor.shape, tensor.dtype)


def uniform_like(tensor: Tensor) -> Tensor:
    return paddle.rand(tensor.shape, tensor.dtype)


def cast(tensor: Tensor, dtype: paddle.dtype) -> Tensor:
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


def adam(parameters: Iterable[Tensor], rate: float, epsilon: float = 1e-8) -> Optimizer:
    return paddle.optimizer.Adam(rate, epsilon=epsilon, parameters=list(parameters))


def rmsprop(parameters: Iterable[Tensor], rate: float, epsilon: float = 1e-8) -> Optimizer:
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
    # Given a float, lerp_ would turn it into a new tensor at every call.
    shares: dict[paddle.dtype, Tensor] = {}
    with paddle.no_grad():
        for source, target in pairs:
            if decay and (dtype := target.dtype) in _FLOATS:
                if dtype not in shares:
                    shares[dtype] = paddle.full([], 1 - decay, dtype)
                target.lerp_(source, shares[dtype])
            else:
                paddle.assign(source, target)
