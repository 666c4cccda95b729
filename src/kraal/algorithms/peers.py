"""Learners that make one update together, each from its own part of the batch."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from kraal._environ import environ

WAIT_SLICE = timedelta(seconds=0.2)
NCCL_VARIABLES = {
    "NCCL_SOCKET_IFNAME": "=lo",  # by default it would listen on the machine's public address
    "TORCH_NCCL_ASYNC_ERROR_HANDLING": "2",  # a lost peer ends the exchange, and not the process
    "TORCH_NCCL_ENABLE_MONITORING": "0",  # which would end it too
}
SUMMED_FIGURES = ("total_loss", "pi_loss", "vf_loss", "entropy")


Gradients = list[Tensor | None]
Figures = dict[str, Tensor]  # 0-d, by the name of their metric
Result = TypeVar("Result")


class Group(Protocol):
    """The learners that make an update together."""

    def total(self, values: Tensor) -> Tensor:
        """Return the sum over all learners. No gradient passes through it."""

    def add_up(
        self, parameters: Sequence[Tensor], gradients: Gradients, figures: Figures
    ) -> tuple[Gradients, Figures]:
        """Return the gradients and losses that one learner would have from all their batches."""


class Alone:
    """The group of a run that has one learner."""

    def total(self, values: Tensor) -> Tensor:
        return values

    def add_up(
        self, parameters: Sequence[Tensor], gradients: Gradients, figures: Figures
    ) -> tuple[Gradients, Figures]:
        return gradients, figures


class PeerLostError(Exception):
    """Another learner died or hung in mid-update."""


class Peers:
    """One learner's end of a process group. Every learner must make the same calls in turn.

    The group is not PyTorch's default one, which stays free for the program's own use.
    """

    def __init__(self, meeting: str, rank: int, size: int, device: str, timeout_s: float) -> None:
        """Wait for the others. `meeting` is the path of a file that does not exist yet."""
        store, timeout = dist.FileStore(meeting, size), timedelta(seconds=timeout_s)
        store.set_timeout(timeout)
        self._timeout_s, self._variables = timeout_s, ExitStack()
        nccl = device != "cpu" and dist.is_nccl_available()  # only Linux has it
        if nccl:  # NCCL reads some only at its first exchange
            for name, value in NCCL_VARIABLES.items():
                self._variables.enter_context(environ(name, value))
        kind: Any = dist.ProcessGroupNCCL if nccl else dist.ProcessGroupGloo
        options = kind.Options() if nccl else kind._Options()
        options._timeout = timeout
        if not nccl:  # by default it would listen on the machine's public address
            options._devices = [kind.create_device(hostname="127.0.0.1")]
        self._rank, self._group = rank, _or_lost(kind, store, rank, size, options)

    def total(self, values: Tensor) -> Tensor:
        values = values.detach().clone()
        _or_lost(self._exchange, self._group.allreduce, values)
        return values

    def _exchange(self, begin: Callable[[list[Tensor]], dist.Work], values: Tensor) -> None:
        """Wait in slices, since Python handles no signal during one.

        NCCL's own wait only queues. The update would go on with what a broken exchange left, and
        a checkpoint would wait behind the stuck kernel. So the host waits, and ends the exchange.
        """
        work, deadline = begin([values]), time.monotonic() + self._timeout_s
        try:
            while not work.is_completed():
                if values.is_cpu:
                    with suppress(RuntimeError):
                        work.wait(WAIT_SLICE)
                elif time.monotonic() < deadline:
                    time.sleep(0)  # lets other threads run
                else:
                    raise RuntimeError(f"No answer came in {self._timeout_s:g} s.")
            work.wait()
        except BaseException:
            if not values.is_cpu:
                self.close()
            raise

    def add_up(
        self, parameters: Sequence[Tensor], gradients: Gradients, figures: Figures
    ) -> tuple[Gradients, Figures]:
        own = {
            index: torch.zeros_like(each) if gradient is None else gradient
            for index, (each, gradient) in enumerate(zip(parameters, gradients, strict=True))
            if each.requires_grad
        }
        summed = [name for name in SUMMED_FIGURES if name in figures]
        tensors = [*own.values(), *(figures[name] for name in summed)]
        totals = _shaped(self.total(_joined(tensors)), tensors)
        by_index = dict(zip(own, totals, strict=False))
        figures = figures | dict(zip(summed, totals[len(own) :], strict=True))
        return [by_index.get(index) for index in range(len(parameters))], figures

    @torch.no_grad()
    def follow_first(self, model: torch.nn.Module) -> None:
        """Take the first learner's weights and buffers, such as a normaliser's statistics."""
        every = [*model.parameters(), *model.buffers()]
        for dtype in dict.fromkeys(each.dtype for each in every):
            tensors = [each for each in every if each.dtype == dtype]
            flat = _joined(tensors)
            _or_lost(self._exchange, self._group.broadcast, flat)
            if self._rank:
                torch._foreach_copy_(tensors, _shaped(flat, tensors))

    def close(self) -> None:
        if self._group is not None and self._group.name() == "nccl":
            self._group.abort()  # an orderly end would wait for the others
        self._group = None
        self._variables.close()


def _or_lost(exchange: Callable[..., Result], *args: object) -> Result:
    try:
        return exchange(*args)
    except RuntimeError as error:
        raise PeerLostError(str(error)) from error


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([each.flatten() for each in tensors])


def _shaped(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([each.numel() for each in like])
    return [piece.view(each.shape) for piece, each in zip(pieces, like, strict=True)]
