"""A PyTorch model's `policy` on ONNX Runtime, which takes half the time on an actor's batches.

PyTorch's own exporter needs seconds, and an actor's weights change many times a second. So the
method is traced once, and its few kinds of layer are translated here.
"""

import logging
import operator
from collections.abc import Callable

import numpy as np
import torch
from torch import fx, nn

from kraal.models._onnx_graph import FLOAT, INPUT, Graph
from kraal.models._ort import cpu_session, onnxruntime
from kraal.models.layers import Conv, Dense, Flatten, Standardise
from kraal.ops import mode

log = logging.getLogger("kraal")


def _conv(graph: Graph, layer: nn.Conv2d, x: str) -> str:
    if isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        raise NotImplementedError(f"the padding of {layer} has no translation")
    return graph.add(
        "Conv",
        x,
        *layer.parameters(),
        strides=layer.stride,
        pads=2 * layer.padding,
        dilations=layer.dilation,
        group=layer.groups,
    )


def _max_pool(graph: Graph, layer: nn.MaxPool2d, x: str) -> str:
    def pair(size: int | tuple[int, ...]) -> tuple[int, ...]:
        return (size, size) if isinstance(size, int) else tuple(size)

    return graph.add(
        "MaxPool",
        x,
        kernel_shape=pair(layer.kernel_size),
        strides=pair(layer.stride),
        pads=2 * pair(layer.padding),
        dilations=pair(layer.dilation),
        ceil_mode=int(layer.ceil_mode),
    )


def _dense(graph: Graph, layer: nn.Linear, x: str) -> str:
    return graph.add("Gemm", x, *layer.parameters(), transB=1)


def _layer_norm(graph: Graph, layer: nn.LayerNorm, x: str) -> str:
    axis = -len(layer.normalized_shape)
    return graph.add("LayerNormalization", x, *layer.parameters(), axis=axis, epsilon=layer.eps)


def _standardise(graph: Graph, layer: Standardise, x: str) -> str:
    scaled = graph.add("Mul", graph.add("Sub", x, layer.mean), layer.scale())
    return graph.add("Clip", scaled, -layer.clip, layer.clip)


def _channels_last(graph: Graph, layer: Flatten, x: str) -> str:
    return graph.add("Flatten", graph.add("Transpose", x, perm=(0, 2, 3, 1)))


# By exact type, since a subclass may compute anything.
LAYERS: dict[type, Callable[..., str]] = {
    Conv: _conv,
    nn.Conv2d: _conv,
    nn.MaxPool2d: _max_pool,
    Dense: _dense,
    nn.Linear: _dense,
    nn.LayerNorm: _layer_norm,
    Standardise: _standardise,
    Flatten: _channels_last,
    nn.Flatten: lambda graph, layer, x: graph.add("Flatten", x),
    nn.ReLU: lambda graph, layer, x: graph.add("Relu", x),
    nn.Tanh: lambda graph, layer, x: graph.add("Tanh", x),
}
FUNCTIONS: dict[object, str] = {
    operator.add: "Add",
    operator.sub: "Sub",
    operator.mul: "Mul",
    operator.truediv: "Div",
    torch.relu: "Relu",
    torch.tanh: "Tanh",
}


class _PolicyTracer(fx.Tracer):
    traced_func_name = "policy"

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return type(m) in LAYERS or super().is_leaf_module(m, module_qualified_name)


@torch.no_grad()
def _translate(model: nn.Module, trace: fx.Graph) -> Graph:
    graph = Graph()
    names: dict[object, str] = {}
    for node in trace.nodes:
        inputs = [names.get(argument, argument) for argument in node.args]
        layer = model.get_submodule(str(node.target)) if node.op == "call_module" else None
        if node.op == "placeholder":
            names[node] = graph.add("Cast", INPUT, to=FLOAT)
        elif node.op == "output":
            graph.add("Identity", *inputs)
        elif isinstance(layer, nn.Identity | nn.Dropout):
            names[node] = inputs[0]
        elif type(layer) in LAYERS:
            names[node] = LAYERS[type(layer)](graph, layer, *inputs)
        elif node.op == "call_method" and node.target in ("float", "to", "clone"):
            if node.args[1:] not in ((), (torch.float32,)):
                raise NotImplementedError(f"a cast to {node.args[1:]} has no translation")
            names[node] = inputs[0]  # the input was cast already
        elif node.target in FUNCTIONS and not node.kwargs:
            names[node] = graph.add(FUNCTIONS[node.target], *inputs)
        else:
            raise NotImplementedError(f"{layer or node.target} has no translation")
    return graph


class OnnxPolicy:
    """Maps observations of one batch shape to logits. Call `refresh` when the weights change.

    A model that cannot be translated, or whose translation gives other logits, stays on PyTorch.
    """

    def __init__(self, model: nn.Module, example: np.ndarray) -> None:
        self._model, self._example = model, example.copy()
        self._session: onnxruntime.InferenceSession | None = None
        try:
            with mode(model, training=False):
                self._trace = _PolicyTracer().trace(model)
            self._load()
            expected = self._on_pytorch(example)
            if not np.allclose(self(example), expected, rtol=0, atol=1e-3 * abs(expected).max()):
                raise NotImplementedError("its translation gives other logits")
        except Exception as error:  # tracing runs the user's code, which may raise anything
            self._session = None
            log.warning(
                "Acting on PyTorch, since this model cannot run on ONNX Runtime: %s. "
                "Set onnx_inference to false to skip the attempt.",
                error,
            )

    @property
    def translated(self) -> bool:
        return self._session is not None

    def refresh(self) -> None:
        if self.translated:
            self._load()

    def __call__(self, obs: np.ndarray) -> np.ndarray:  # [N, ...] -> [N, A]
        if self._session is None:
            return self._on_pytorch(obs)
        return self._session.run(None, {INPUT: obs})[0]

    def _load(self) -> None:
        self._session = cpu_session(_translate(self._model, self._trace).serialise(self._example))

    @torch.no_grad()
    def _on_pytorch(self, obs: np.ndarray) -> np.ndarray:
        return self._model.policy(torch.from_numpy(obs)).numpy()  # type: ignore[operator]
