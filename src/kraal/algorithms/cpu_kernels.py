"""The cheapest way to call one of PyTorch's kernels again and again, on the same tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

aten = torch.ops.aten

_ARITHMETIC = {"add", "sub", "mul", "div"}
# Their functions in `torch` take the kernels' own arguments, and get there in half the time.
_DIRECT = _ARITHMETIC | {"mm", "addmm", "bmm", "baddbmm", "exp", "expm1", "neg", "abs", "sqrt"}
_DIRECT |= {"tanh", "minimum", "maximum", "where", "lerp", "cat", "clamp"}
_DIRECT |= {"eq", "lt", "le", "gt", "ge", "logical_and", "pow", "gather"}
_DIRECT_IN_PLACE = {f"{name}_" for name in (*_DIRECT, "copy", "masked_fill")}


def calls_for(
    kernel: OpOverload,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    results: Sequence[Any] | None,  # the tensors to fill. None for a kernel that works in place.
) -> Iterator[Callable[[], object]]:
    name = kernel.overloadpacket.__name__
    if name == "rsub" and not kwargs and len(args) == 2:
        name, args = "sub", args[::-1]
    if name.removesuffix("_") in _ARITHMETIC:
        args = [*_as_tensors(args[:2]), *args[2:]]
    if results is None:
        function = getattr(Tensor, name) if name in _DIRECT_IN_PLACE else kernel._op
        yield partial(function, *args, **kwargs)
    elif "empty" in name:
        return
    elif name in ("_to_copy", "clone"):
        yield partial(results[0].copy_, args[0])
    elif name == "relu":  # its own form with an output makes a copy
        yield partial(torch.clamp_min, args[0], 0, out=results[0])
    elif name in _DIRECT:
        yield partial(getattr(torch, name), *args, **kwargs, out=results[0])
    elif name in ("sum", "mean") and not kwargs and args[0].dtype == torch.float32:
        yield partial(torch.sum, args[0], *(args[1:] or [None]), out=results[0])
        if name == "mean":
            yield partial(results[0].div_, *_as_tensors([args[0].numel() / results[0].numel()]))
    elif (form := _with_outputs(kernel)) and _fills(form[1], results, kernel):
        yield partial(form[0]._op, *args, **kwargs, **dict(zip(form[1], results, strict=True)))
    else:
        yield partial(_copy_results, partial(kernel._op, *args, **kwargs), results)


def _as_tensors(operands: Sequence[Any]) -> Sequence[Any]:
    """PyTorch would wrap a number at every call, which takes twice as long as a small kernel."""
    if any(isinstance(each, Tensor) and each.dtype != torch.float32 for each in operands):
        return operands
    return [torch.as_tensor(each, dtype=torch.float32) for each in operands]


@cache
def _with_outputs(kernel: OpOverload) -> tuple[OpOverload, list[str]] | None:
    """Return the form of a kernel that writes into given tensors, and the names of those."""

    def inputs(overload: OpOverload) -> list[str]:
        return [
            f"{each.type} {each.name}" for each in overload._schema.arguments if not each.is_out
        ]

    for name in kernel.overloadpacket.overloads():
        other = getattr(kernel.overloadpacket, name)
        outputs = [each.name for each in other._schema.arguments if each.is_out]
        if outputs and inputs(other) == inputs(kernel):
            return other, outputs
    return None


def _fills(names: list[str], results: Sequence[Tensor | None], kernel: OpOverload) -> bool:
    lists = any("List" in str(each.type) for each in kernel._schema.returns)
    return not lists and len(names) == len(results) and all(each is not None for each in results)


def _copy_results(call: Callable[[], Any], results: Sequence[Tensor | None]) -> None:
    found = call()
    for place, each in zip(results, [found] if isinstance(found, Tensor) else found, strict=True):
        if place is not None:
            place.copy_(each)
