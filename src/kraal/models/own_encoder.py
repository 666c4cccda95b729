"""Building the user's encoder, and checking it by a trial pass."""

import copy
import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from kraal._names import label
from kraal.capture import Copier
from kraal.envs import Spaces
from kraal.envs._nests import from_json, leaves, nest
from kraal.envs._observations import encoder_space
from kraal.errors import SettingsError
from kraal.models.own_module import (
    constants,
    own_and_spare,
    randomness_kept,
    require_all_saved,
    save_random_tensors,
)
from kraal.ops import mode

OwnEncoder = Callable[[Space], nn.Module] | nn.Module


def own_space(spaces: Spaces) -> Space:
    """Return the observation space as the user's encoder sees it."""
    assert spaces.observation_space is not None
    return encoder_space(from_json(spaces.observation_space), spaces.kinds)


def _copy_inputs(trunk: nn.Module, inputs: object) -> object:
    """An encoder may work in place, as with `obs /= 255`, and its inputs are stored experience."""
    if isinstance(inputs, dict):
        return {key: _copy_inputs(trunk, part) for key, part in inputs.items()}
    if isinstance(inputs, tuple):
        return tuple(_copy_inputs(trunk, part) for part in inputs)
    return inputs.clone() if isinstance(inputs, Tensor) else inputs


def own_trunk(spaces: Spaces, encoder: OwnEncoder) -> tuple[nn.Module, int]:
    """Build the user's encoder, and find its width by a trial pass."""
    name, space = label(encoder), own_space(spaces)
    try:
        make = Copier(encoder) if isinstance(encoder, nn.Module) else encoder
        trunk = make(space)
    except Exception as error:
        raise SettingsError(
            f"The encoder {name} cannot be built ({error!r}). It is called with one argument, "
            f"the observation space {space}."
        ) from error
    if not isinstance(trunk, nn.Module):
        raise SettingsError(
            f"The encoder {name} gave a {type(trunk).__name__}. Give a torch.nn.Module."
        )
    trunk, spare = own_and_spare(trunk, lambda: make(space), f"The encoder {name}")

    def run(each: nn.Module) -> Tensor:
        return each(_examples(spaces))

    save_random_tensors(trunk, spare, run)
    with suppress(RuntimeError):  # a TorchScript module takes no hooks
        trunk.register_forward_pre_hook(_copy_inputs)

    rows = 3
    arrays = [np.zeros((rows, *part.shape), part.dtype) for part in spaces.inputs]
    inputs = nest(space, map(torch.as_tensor, arrays).__next__)
    given = nest(space, (f"{a.dtype}{[*a.shape]}" for a in arrays).__next__)
    try:
        with mode(trunk, training=False), torch.no_grad():
            features = trunk(inputs)
    except Exception as error:
        raise SettingsError(
            f"The encoder {name} fails on a batch of {rows} observations, {given}: {error!r}. "
            "It gets the shapes and dtypes of the observation space, with floats as float32."
        ) from error
    shape = [*features.shape] if isinstance(features, Tensor) else None
    if shape is None or len(shape) != 2 or shape[0] != rows or not shape[1]:
        found = f"the shape {shape}" if shape is not None else f"a {type(features).__name__}"
        raise SettingsError(
            f"The encoder {name} turns a batch of {rows} observations, {given}, into {found}. "
            f"Return one tensor of shape [{rows}, features], for example with flatten(1)."
        )
    if features.dtype != torch.float32:
        raise SettingsError(
            f"The encoder {name} returns {features.dtype}. Return float32, by .float()."
        )
    require_all_saved(trunk, spare, run, f"The encoder {name}")
    return trunk, shape[1]


def encoder_constants(spaces: Spaces, encoder: OwnEncoder) -> dict[str, float]:
    """Return checksums of the tensors that come with the encoder's code and not with its weights.

    A built module may have drawn them at random, and then has others in the next process.
    """
    with randomness_kept(), torch.no_grad(), suppress(Exception):  # `own_trunk` names any fault
        make = Copier(encoder) if isinstance(encoder, nn.Module) else encoder
        space = own_space(spaces)
        trunk, spare = own_and_spare(make(space), lambda: make(space), "")
        spare(_examples(spaces))  # so what a pass overwrites does not count
        return constants(trunk, spare)
    return {}


def require_same_constants(stored: Mapping[str, float], found: Mapping[str, float]) -> None:
    changed = [
        name
        for name in sorted(stored.keys() & found.keys())
        if not math.isclose(stored[name], found[name], rel_tol=1e-5, abs_tol=1e-6)
    ]
    if changed:
        raise SettingsError(
            f"The encoder has other values in {', '.join(changed)} than it had in training, and "
            "they are not saved with its weights. Give the encoder as it was, with the same seed "
            "if they are random. For later runs, keep them in a buffer, made by register_buffer."
        )


def _examples(spaces: Spaces, rows: int = 3) -> object:
    """Return a batch that is the same each time. Zeros would hide a projection."""
    space, tensors = own_space(spaces), []
    for (_, leaf), part in zip(leaves(space), spaces.inputs, strict=True):
        if np.dtype(part.dtype).kind == "f":
            values = np.random.default_rng(0).uniform(-1, 1, (rows, *part.shape))
            values = values.clip(getattr(leaf, "low", 0), getattr(leaf, "high", 1))
        else:
            leaf = copy.deepcopy(leaf)
            leaf.seed(0)
            values = np.reshape([leaf.sample() for _ in range(rows)], (rows, *part.shape))
        tensors.append(torch.as_tensor(values.astype(part.dtype)))
    return nest(space, iter(tensors).__next__)
