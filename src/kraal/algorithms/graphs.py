"""CUDA graphs, which launch all the kernels of an update at once.

A graph repeats kernels and no Python. So a function is first watched, and is captured only if it
keeps off the host and does the same thing at every call.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from kraal.ops.devices import captures_safely

log = logging.getLogger("kraal")
aten = torch.ops.aten
Result = TypeVar("Result")

WARM_UP_CALLS = 3  # libraries set themselves up in the first, and the other two are compared
MOST_GRAPHS = 8  # each keeps its own activations


class Watch(TorchDispatchMode):
    """Notes the operations that run, and those among them that involve the host."""

    def __init__(self) -> None:
        super().__init__()
        self.trace: list[str] = []
        self.readbacks: list[str] = []  # they wait for the device
        self.uploads: list[str] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it takes importing it

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        given = tree_leaves((args, kwargs))
        self.trace.append(f"{func}{[x.shape if isinstance(x, Tensor) else x for x in given]}")
        inputs = [x for x in given if isinstance(x, Tensor)]
        made = {x.is_cpu for x in tree_leaves(result) if isinstance(x, Tensor)}
        if needs_values(func, inputs) or (made == {True} and not all(x.is_cpu for x in inputs)):
            self.readbacks.append(str(func))
        elif func is aten.lift_fresh.default:  # a tensor from a list or an array
            if result.ndim or not result.is_cpu:
                self.uploads.append(str(func))
        elif made == {False} and any(x.is_cpu and x.ndim for x in inputs):
            self.uploads.append(str(func))
        return result


def needs_values(func: OpOverload, inputs: list[Tensor]) -> bool:
    if func in (aten.index.Tensor, aten.index_put_.default):
        return any(each.dtype == torch.bool for each in inputs[1:])
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return func is aten._linalg_check_errors.default or not tags.isdisjoint(func.tags)


@dataclass
class _Variant:
    traces: list[list[str]] = field(default_factory=list)
    graph: torch.cuda.CUDAGraph | None = None
    inputs: list[object] = field(default_factory=list)
    outputs: object = None


class Graphed(Generic[Result]):
    """Calls `function`, through a graph for each set of shapes and of other arguments.

    It gets each float as a tensor, so that one graph serves every value of a schedule. It may
    change tensors in place, and nothing else. The next call overwrites all but its 0-d results.
    """

    def __init__(self, function: Callable[..., Result], device: str) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._variants: dict[str, _Variant] = {}
        self.given_up = not captures_safely()

    def __call__(self, *args: object) -> Result:
        leaves, layout = tree_flatten(args)
        leaves = [torch.full((), x, device=self._device) if type(x) is float else x for x in leaves]
        key = str([(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves])
        if self.given_up or (key not in self._variants and len(self._variants) == MOST_GRAPHS):
            return self._function(*args)
        variant = self._variants.setdefault(key, _Variant())

        def call(leaves: list[object]) -> Result:
            return self._function(*tree_unflatten(leaves, layout))

        if len(variant.traces) < WARM_UP_CALLS:
            return self._warm_up(variant, call, leaves)
        if variant.graph is None:
            self._capture(variant, call, leaves)
        if variant.graph is None:
            return call(leaves)
        for static, new in zip(variant.inputs, leaves, strict=True):
            if isinstance(static, Tensor):
                static.copy_(new)
        variant.graph.replay()
        return tree_map_only(Tensor, lambda x: x if x.ndim else x.clone(), variant.outputs)

    def _warm_up(
        self, variant: _Variant, call: Callable[[list[object]], Result], leaves: list[object]
    ) -> Result:
        usual = torch.cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        with torch.cuda.stream(self._stream), Watch() as watch:
            result = call(leaves)
        usual.wait_stream(self._stream)
        variant.traces.append(watch.trace)
        if len(variant.traces) == WARM_UP_CALLS:
            if on_host := watch.readbacks + watch.uploads:
                self._give_up(f"{on_host[0]} needs the host")
            elif watch.trace != variant.traces[-2]:
                self._give_up("its operations differ from call to call")
        return result

    def _capture(
        self, variant: _Variant, call: Callable[[list[object]], Result], leaves: list[object]
    ) -> None:
        """No kernel runs meanwhile, so a failure leaves every tensor as it was."""
        variant.inputs = [x.clone() if isinstance(x, Tensor) else x for x in leaves]
        graph = torch.cuda.CUDAGraph()
        # Other threads go on uploading and acting, which the default mode would forbid.
        capture = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        try:
            with torch.cuda.stream(self._stream), capture:  # it keeps the stream if it fails
                variant.outputs = call(variant.inputs)
        except RuntimeError as error:
            self._give_up(str(error).partition("\n")[0])
        else:
            variant.graph = graph

    def _give_up(self, cause: str) -> None:
        self.given_up, self._variants = True, {}
        log.warning(
            "Updates run without CUDA graphs, since this model cannot be captured: %s. "
            "Set cuda_graphs to false to skip the attempt.",
            cause,
        )
