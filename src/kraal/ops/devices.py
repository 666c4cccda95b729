"""What PyTorch's devices can do, and work that goes on beside a GPU's updates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

from kraal.ops.on_torch import upload, use_device


def uses_bfloat16(precision: str, device: str) -> bool:
    """With "auto", it is used where the hardware has it. Emulated, it is five times as slow."""
    if precision != "auto":
        return precision == "bfloat16"
    if device == "cpu":
        return torch.cpu._is_avx512_bf16_supported()  # so has every processor with AMX
    with torch.cuda.device(device):
        return torch.cuda.is_bf16_supported(including_emulation=False)


def uploader(device: str) -> Callable[[np.ndarray], np.ndarray | Tensor]:
    """Return a function, for any thread, that moves an array to `device` while updates go on."""
    if device == "cpu":
        return lambda array: array
    copies = torch.cuda.Stream(device)

    def beside_updates(array: np.ndarray) -> Tensor:
        use_device(device)
        with torch.cuda.stream(copies):
            tensor = upload(array, device)
        copies.synchronize()
        tensor.record_stream(torch.cuda.default_stream(device))
        return tensor

    return beside_updates


@contextmanager
def own_stream(device: str) -> Iterator[None]:
    """A thread's kernels within this do not queue behind the updates."""
    use_device(device)
    with nullcontext() if device == "cpu" else torch.cuda.stream(torch.cuda.Stream(device)):
        yield


def captures_safely() -> bool:
    """Before, a failed capture of a CUDA graph left the GPU's generator unusable."""
    return torch.__version__ >= "2.13"
