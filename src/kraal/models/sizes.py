"""How much memory a network takes, found without taking it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kraal._turns import spare_numbers

SMALL_NETWORK = 4 * 10**6  # weights

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)


class _TooLargeError(Exception):
    pass


class _KeptSmall(TorchFunctionMode):
    """Raises before new tensors pass SMALL_NETWORK."""

    count = 0

    def __torch_function__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in _FACTORIES and args:
            self.count += math.prod(args[0] if isinstance(args[0], Sequence) else args)
            if self.count > SMALL_NETWORK:
                raise _TooLargeError
        return func(*args, **kwargs or {})


def measure(
    build: Callable[[], torch.nn.Module],
    forward: Callable[[Any, Callable[..., Tensor]], object],
) -> tuple[float, float]:
    """Return the bytes of a network's weights, and those that an update keeps for each row.

    `forward(network, rows)` passes a batch through it. `rows(*shape, dtype=...)` gives it zeros of
    that shape for each row.

    The meta device holds no data, but its first use imports for a second or two. So a small
    network is simply built.
    """
    device = "cpu"
    with spare_numbers():
        try:
            with _KeptSmall():
                network = build()
        except _TooLargeError:
            device = "meta"
            try:
                with torch.device(device):
                    network = build()
            except (RuntimeError, TypeError) as error:
                if "overflow" not in str(error).lower():
                    raise
                return math.inf, 0

    def kept(count: int) -> int:
        storages: dict[int, torch.UntypedStorage] = {}

        def note(tensor: Tensor) -> None:
            storages[id(tensor.untyped_storage())] = tensor.untyped_storage()

        def rows(*shape: int, dtype: str = "float32") -> Tensor:
            return torch.zeros(count, *shape, dtype=getattr(torch, dtype), device=device)

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda _: _):
            forward(network, rows)
        return sum(storage.nbytes() for storage in storages.values())

    weights = sum(each.nbytes for each in network.state_dict().values())
    return weights, (kept(4) - kept(2)) / 2  # weights are kept too, and cancel out
