"""A policy as an ONNX graph, checked against the network that it came from."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kraal.errors import RunError
from kraal.models._ort import cpu_session
from kraal.models.distributions import FORBIDDEN
from kraal.models.layers import Standardise
from kraal.policies.networks import Network

OPSET = 18
CHECKED_BATCH_SIZES = (1, 2, 33)
TOLERANCE = 1e-3  # of an output's largest value, or of 1; float32 sums differ between runtimes


def export(network: Network, path: Path, observations: np.ndarray | None = None) -> float:
    """Write the graph, and return the largest relative difference that the check found."""
    graph = convert(network)
    difference = check(graph, network, observations)
    path.write_bytes(graph)
    return difference


def convert(network: Any) -> bytes:
    """`network` is a module with `blank_inputs(count)`, and the names of its `outputs`."""
    inputs = network.blank_inputs(3)  # a size of 1 would be taken for a constant
    batch = torch.export.Dim("batch")
    try:
        with _quiet():
            program = torch.onnx.export(
                network,
                tuple(map(torch.from_numpy, inputs.values())),
                input_names=list(inputs),
                output_names=network.outputs,
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                opset_version=OPSET,
                dynamo=True,
                optimize=False,  # it takes a constant such as 1e-8 for 0, and drops it
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunError(
            f"The model cannot be expressed in ONNX ({cause}). Use only tensor operations in it, "
            "with no branches on their values, or act through kraal.load_policy."
        ) from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # tracebacks, with this machine's paths
    return bytes(model.SerializeToString())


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


def check(graph: bytes, network: Network, observations: np.ndarray | None = None) -> float:
    """`observations` are encoded ones from the environment, if that is at hand."""
    session, worst = cpu_session(graph), 0.0
    for inputs in _checked_inputs(network, observations):
        expected = network.run(inputs)
        found = dict(zip(network.outputs, session.run(network.outputs, inputs), strict=True))
        for name, values in expected.items():
            compared = _comparable(network, name, values)
            worst = max(worst, require_close(name, found[name][compared], values[compared]))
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
