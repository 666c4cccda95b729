"""CUDA graphs, which launch all the kernels of an update at once.

A graph repeats kernels and no Python. So a function is first watched, and is captured only if it
keeps off the host and does the same thing at every call.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from kraal.algorithms.gradients import Objective, trained, with_gradients
from kraal.models.torch_backend import upload

log = logging.getLogger("kraal")
aten = torch.ops.aten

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

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = tree_leaves((args, kwargs))
        self.trace.append(f"{func}{[x.shape if isinstance(x, Tensor) else x for x in given]}")
        inputs = [x for x in given if isinstance(x, Tensor)]
        made = {x.is_cpu for x in tree_leaves(result) if isinstance(x, Tensor)}
        if _needs_values(func, inputs) or (made == {True} and not all(x.is_cpu for x in inputs)):
            self.readbacks.append(str(func))
        elif func is aten.lift_fresh.default:  # a tensor from a list or an array
            self.uploads += [str(func)] * bool(result.ndim or not result.is_cpu)
        elif made == {False} and any(x.is_cpu and x.ndim for x in inputs):
            self.uploads.append(str(func))
        return result


def _needs_values(func: Any, inputs: list[Tensor]) -> bool:
    if func in (aten.index.Tensor, aten.index_put_.default):
        return any(each.dtype == torch.bool for each in inputs[1:])
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return func is aten._linalg_check_errors.default or not tags.isdisjoint(func.tags)


@dataclass
class _Variant:
    traces: list[list[str]] = field(default_factory=list)
    graph: Any = None
    inputs: list[Any] = field(default_factory=list)
    outputs: Any = None


class Graphed:
    """Calls `function`, through a graph for each set of shapes and of arguments that are no arrays.

    The function may change tensors in place, and nothing else. Of its results, the next call
    overwrites all but the 0-d ones.
    """

    def __init__(self, function: Callable[..., Any], device: str) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._variants: dict[str, _Variant] = {}
        self.given_up = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.given_up:
            return self._function(*args, **kwargs)
        leaves, layout = tree_flatten((args, kwargs))
        leaves = [upload(x, self._device) if isinstance(x, np.ndarray) else x for x in leaves]
        forms = [(x.shape, x.dtype) if isinstance(x, Tensor) else x for x in leaves]
        key = f"{[*kwargs]}{forms}"
        if key not in self._variants and len(self._variants) == MOST_GRAPHS:
            return self._function(*args, **kwargs)
        variant = self._variants.setdefault(key, _Variant())

        def call(leaves: list[Any]) -> Any:
            args, kwargs = tree_unflatten(leaves, layout)
            return self._function(*args, **kwargs)

        if len(variant.traces) < WARM_UP_CALLS:
            return self._warm_up(variant, call, leaves)
        if variant.graph is None and not self._capture(variant, call, leaves):
            return call(leaves)
        for static, new in zip(variant.inputs, leaves, strict=True):
            if isinstance(new, Tensor):
                static.copy_(new)
        variant.graph.replay()
        return tree_map_only(Tensor, lambda x: x if x.ndim else x.clone(), variant.outputs)

    def _warm_up(self, variant: _Variant, call: Callable[[Any], Any], leaves: list[Any]) -> Any:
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

    def _capture(self, variant: _Variant, call: Callable[[Any], Any], leaves: list[Any]) -> bool:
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
            return False
        variant.graph = graph
        return True

    def _give_up(self, cause: str) -> None:
        self.given_up, self._variants = True, {}
        log.warning(
            "Updates run without CUDA graphs, since this model cannot be captured: %s. "
            "Set cuda_graphs to false to skip the attempt.",
            cause,
        )


def graphed_objective(objective: Objective, model: torch.nn.Module, device: str) -> Objective:
    """Capture the forward and backward passes. The optimiser's step stays outside."""
    parameters = trained(model)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        loss, figures = objective(*args, **kwargs)
        return loss.detach(), torch.autograd.grad(loss, parameters, allow_unused=True), figures

    graphed = Graphed(differentiated, device)

    def replayed(*args: Any, **kwargs: Any) -> tuple[Tensor, dict[str, Tensor]]:
        if graphed.given_up or len(kwargs.get("final_obs", ())):  # time-outs vary in number
            return objective(*args, **kwargs)
        loss, gradients, figures = graphed(*args, **kwargs)
        return with_gradients(loss, parameters, gradients), figures

    return replayed
