"""A policy as an ONNX graph, checked against the network that it came from."""

import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kraal.errors import RunError
from kraal.models._ort import cpu_session
from kraal.models.distributions import FORBIDDEN
from kraal.models.layers import Standardise
from kraal.policies.forms import Flat, Form, Named
from kraal.policies.networks import Network

OPSET = 18
CHECKED_BATCH_SIZES = (1, 2, 33)
TOLERANCE = 1e-3  # of an output's largest value, or of 1; float32 sums differ between runtimes


def export(form: Flat | Named, path: Path, observations: np.ndarray | None = None) -> float:
    """Write the graph, and return the largest relative difference that the check found."""
    notes = {"kraal.layout": json.dumps(form.layout)} if isinstance(form, Flat) else {}
    graph = convert(form.eval(), notes)
    difference = check(graph, form, observations)
    path.write_bytes(graph)
    return difference


def convert(network: Any, notes: Mapping[str, str] | None = None) -> bytes:
    """`network` is a module with `blank_inputs(count)`, and the names of its `outputs`."""
    inputs = network.blank_inputs(3)  # a size of 1 would be taken for a constant
    try:
        program = _trace(network, inputs, strict=False)
        if isinstance(program.model.graph.inputs[0].shape[0], int):
            program = _trace(network, inputs, strict=True)  # slower, but it follows len(x)
    except Exception as error:  # PyTorch's tracers have many kinds
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(
            f"The model cannot be expressed in ONNX ({cause}). Use only tensor operations in it, "
            "with no branches on their values or on the batch's size, or act through "
            "kraal.load_policy."
        ) from error
    for step in program.model.graph.all_nodes():
        for result in step.outputs:
            if result.name in inputs:  # a key may be named like an operation, as "view" is
                result.name = f"{result.name} (inner)"
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # tracebacks, with this machine's paths
    for key, value in (notes or {}).items():
        model.metadata_props.add(key=key, value=value)
    return bytes(model.SerializeToString())


def _trace(network: Any, inputs: Mapping[str, np.ndarray], strict: bool) -> Any:
    tensors, batch = tuple(map(torch.from_numpy, inputs.values())), torch.export.Dim("batch")
    shapes = (tuple({0: batch} for _ in inputs),)
    with _quiet():
        traced = network
        if strict:
            traced = torch.export.export(network, tensors, dynamic_shapes=shapes, strict=True)
        return torch.onnx.export(
            traced,
            tensors,
            input_names=list(inputs),
            output_names=network.outputs,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            dynamo=True,
            optimize=False,  # it takes a constant such as 1e-8 for 0, and drops it
            verbose=False,
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter remarks on its own internals. `check` is what tells whether it worked."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def check(graph: bytes, form: Form, observations: np.ndarray | None = None) -> float:
    """`observations` are encoded ones from the environment, if that is at hand."""
    session, network, worst = cpu_session(graph), form.network, 0.0
    for inputs in map(form.like, _checked_inputs(network, observations)):
        results = form.run(inputs).values(), session.run(form.outputs, inputs)
        # Stacked frames come last and are left out, since a level of light may round either way.
        for name, expected, found in zip(network.outputs, *results, strict=False):
            compared = _comparable(network, name, expected)
            worst = max(worst, require_close(name, found[compared], expected[compared]))
    return worst


def _checked_inputs(
    network: Network, observations: np.ndarray | None
) -> Iterator[dict[str, np.ndarray]]:
    rng, count = np.random.default_rng(0), CHECKED_BATCH_SIZES[-1]
    for size in CHECKED_BATCH_SIZES:
        yield _random_inputs(network, size, rng)
    if observations is not None:
        real = observations[rng.permutation(len(observations))[:count]]
        yield network.blank_inputs(len(real)) | network.obs_inputs(real)
        yield _random_inputs(network, len(real), rng) | network.obs_inputs(real)

    zeros = network.blank_inputs(1)
    if "action_mask" in zeros:
        zeros["action_mask"][:] = True
    if all(np.isfinite(values).all() for values in network.run(zeros).values()):
        yield zeros  # an encoder of the user's may have no answer to them

    # Like those of training, as the normalisers recall them. Constant features keep their values.
    like_training = _random_inputs(network, count, rng)
    normaliser = getattr(network.model, "standardise", None)
    layers = getattr(normaliser, "each", [normaliser])
    for name, layer in zip(network.obs_names, layers, strict=False):
        array = like_training[name]
        if isinstance(layer, Standardise) and array.shape[1:] == layer.mean.shape:
            drawn = rng.normal(layer.mean.numpy(), layer.variance.sqrt().numpy(), array.shape)
            array[:] = drawn.clip(0, 255) if array.dtype == np.uint8 else drawn
    yield like_training


def require_close(name: str, found: np.ndarray, expected: np.ndarray) -> float:
    """Return the relative difference, or raise RunError if it is above TOLERANCE."""
    difference = np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1)
    if not difference <= TOLERANCE:
        raise RunError(
            f"The ONNX graph's {name} differs from the policy's by {difference:.2g}, so "
            "nothing is written. Check that the model's output depends only on its input."
        )
    return float(difference)


def _comparable(network: Network, name: str, values: np.ndarray) -> np.ndarray:
    """Leave out forbidden logits, and whole numbers, which a near tie may tip either way."""
    compared = values > FORBIDDEN / 2
    if name in ("action", "unit_action"):
        whole = [True] * len(network.spaces.factors) + network.whole.tolist()
        compared &= ~np.array(whole).reshape(values.shape[1:])
    return compared


def _random_inputs(network: Network, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    inputs = network.blank_inputs(count)
    for name, array in inputs.items():
        if name == "last_action":
            array[:] = rng.integers(-1, min(network.spaces.factors, default=2), array.shape)
        elif array.dtype.kind != "f":  # an own encoder may look these up in a table
            pixels = array.dtype == np.uint8 and not network.spaces.raw
            array[:] = rng.integers(0, 256 if pixels else 2, array.shape)
        else:  # at many scales, so that some fall inside the normaliser's clipping
            array[:] = rng.normal(size=array.shape) * 10 ** rng.uniform(-2, 1, array.shape)
    return inputs
