"""Operations on PyTorch. `on_paddle` has the same names."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

NAME = "torch"

no_grad, concat, stack = torch.no_grad, torch.cat, torch.stack
mse = nn.functional.mse_loss


def find_device(device: str) -> str:
    """Return the device that `device` stands for, or raise ValueError if there is none."""
    if device == "auto":
        return "cuda" if torch.cuda.is_available() and _has_kernels(0) else "cpu"
    if device == "cpu":
        return device
    if (index := torch.device(device).index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"PyTorch sees {torch.cuda.device_count()} GPUs. Use cpu, or install a CUDA build"
        )
    if not _has_kernels(index):
        raise ValueError(
            f"this build of PyTorch has no kernels for the {torch.cuda.get_device_name(index)}. "
            "Use cpu, or install a build for that card"
        )
    return device


def _has_kernels(index: int) -> bool:
    """A binary (sm_86) runs on later cards of its generation, and PTX (compute_86) on all later."""
    builds = [name.partition("_") for name in torch.cuda.get_arch_list()]
    if torch.version.cuda is None or not builds:  # AMD's cards have other names
        return True
    major, minor = torch.cuda.get_device_capability(index)
    for kind, _, number in builds:
        built = divmod(int(number.rstrip("af")), 10)
        if built <= (major, minor) and (kind == "compute" or built[0] == major):
            return True
    return False


def use_device(device: str) -> None:
    """Each thread starts on GPU 0, and would open that for pinned memory, streams and graphs."""
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)


def prepare(device: str, threads: int, seed: int) -> None:
    """Set this process up for learning."""
    torch.set_num_threads(threads)
    torch.manual_seed(seed)
    use_device(device)


@contextmanager
def preserved() -> Iterator[None]:
    """Undo `prepare`, and any use of random numbers, afterwards."""
    threads = torch.get_num_threads()
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    current = torch.cuda.current_device() if gpus else None
    with torch.random.fork_rng(range(gpus)):
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            if current is not None and current != torch.cuda.current_device():
                torch.cuda.set_device(current)


def get_random_state(device: str) -> dict[str, np.ndarray]:
    """Return the generators that dropout and the like draw from, by kind of device."""
    states = {"cpu": torch.get_rng_state().numpy()}
    if device != "cpu":
        states["cuda"] = torch.cuda.get_rng_state(device).numpy()
    return states


def set_random_state(states: dict[str, np.ndarray], device: str) -> None:
    if "cpu" in states:
        torch.set_rng_state(torch.tensor(states["cpu"]))
    if "cuda" in states and device != "cpu":
        torch.cuda.set_rng_state(torch.tensor(states["cuda"]), device)


def place(model: nn.Module, device: str) -> None:
    model.to(device)


def upload(array: np.ndarray | Tensor, device: str | torch.device) -> Tensor:
    """From pinned memory, a copy joins the GPU's queue. Otherwise it would wait for its end."""
    if isinstance(array, np.ndarray) and array.size and torch.device(device).type == "cuda":
        return torch.from_numpy(array).pin_memory().to(device, non_blocking=True)
    return torch.as_tensor(array, device=device)


def to_tensor(array: np.ndarray | Tensor, like: Tensor) -> Tensor:
    """Return `array` as a tensor of its own dtype, on the device of `like`."""
    return torch.as_tensor(array) if like.is_cpu else upload(array, like.device)


def to_numpy(tensor: np.ndarray | Tensor) -> np.ndarray:
    return tensor.numpy(force=True) if isinstance(tensor, Tensor) else np.asarray(tensor)


def as_float(tensor: Tensor) -> Tensor:
    """Return a float32 copy."""
    if tensor.dtype is torch.uint8 and tensor.is_cpu:  # the direct kernel takes five times as long
        tensor = tensor.int()
    return tensor.to(torch.float32, copy=True)


def pick(table: Tensor, indices: Tensor) -> Tensor:  # [..., A], [...] -> [...]
    return table.gather(-1, indices.long().unsqueeze(-1)).squeeze(-1)


def log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(dim=-1)


def eigenvectors(covariance: Tensor) -> Tensor | None:  # [n, n] -> [n, n], one in each column
    """Return None if the solver fails, as it can on a degenerate matrix."""
    try:
        vectors = torch.linalg.eigh(covariance.double()).eigenvectors
    except torch.linalg.LinAlgError:
        return None
    vectors *= vectors.abs() > 1e-12  # products of smaller ones would be denormal, and slow
    return vectors.to(covariance).contiguous()


def backward(loss: Tensor, parameters: Sequence[Tensor]) -> list[Tensor | None]:
    """Set each parameter's `grad` anew, and return those."""
    for each in parameters:
        each.grad = None
    loss.backward()
    return [each.grad for each in parameters]


def clip_norm(gradients: list[Tensor], max_norm: float) -> Tensor:
    """Shorten the gradients in place, and return the norm that they had."""
    norm: Tensor = torch.linalg.vector_norm(torch.cat([each.flatten() for each in gradients]))
    torch._foreach_mul_(gradients, (max_norm / norm).clamp(max=1))
    return norm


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


def adam(
    parameters: Iterable[Tensor], rate: float, epsilon: float = 1e-8, fused: bool | None = None
) -> Optimizer:
    return torch.optim.Adam(parameters, rate, eps=epsilon, fused=fused)


def rmsprop(parameters: Iterable[Tensor], rate: float, epsilon: float = 1e-8) -> Optimizer:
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
