"""Making sure that a module of the user's is the run's own, and that its weights are all of it."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import Tensor, nn

from kraal.capture import Copier, digest
from kraal.errors import SettingsError
from kraal.ops import mode

_TORCHS_OWN = frozenset(vars(nn.Module())) - {"_buffers"}


def own_and_spare(
    built: nn.Module, build: Callable[[], nn.Module], name: str
) -> tuple[nn.Module, nn.Module]:
    """Return the module to train, and another to try things on.

    If a second build shares a layer with the first, that layer is one that the user holds.
    """
    with randomness_kept():
        spare = build()
    if _identities(built).isdisjoint(_identities(spare)):
        return built, spare
    try:
        return Copier(built)(), Copier(spare)()
    except Exception as error:
        raise SettingsError(
            f"{name} has layers that exist already and cannot be copied ({error!r}), so training "
            "would change yours. Let it build or load them anew at each call."
        ) from error


def _identities(module: nn.Module) -> set[int]:
    tensors = [*module.parameters(), *module.buffers()]
    storages = {t.untyped_storage().data_ptr() for t in tensors if _has_storage(t)}
    return storages | {id(each) for each in (*module.modules(), *tensors)}


def _has_storage(tensor: Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and not tensor.is_sparse and tensor.numel() > 0


def save_random_tensors(
    module: nn.Module, spare: nn.Module, run: Callable[[nn.Module], Tensor]
) -> None:
    """Turn a tensor that each build draws anew into a buffer, so that it is saved and sent.

    One that a pass computes again, as a spectral norm does its weight, stays as it is.
    """
    drawn = []
    for own, other in zip(module.modules(), spare.modules(), strict=False):
        unsaved = {key: own._buffers[key] for key in sorted(own._non_persistent_buffers_set)}
        for key, value in (vars(own) | unsaved).items():
            fixed = isinstance(value, Tensor) and not value.requires_grad
            if fixed and digest(value) != digest(theirs := getattr(other, key, None)):
                drawn.append((own, other, key, theirs))
    with randomness_kept(), torch.no_grad(), mode(spare, training=False), suppress(Exception):
        run(spare)
    for own, other, key, before in drawn:
        if before is not None and getattr(other, key) is before:
            for each in (own, other):
                tensor = getattr(each, key)
                delattr(each, key)
                each.register_buffer(key, tensor)


def require_all_saved(
    module: nn.Module, spare: nn.Module, run: Callable[[nn.Module], Tensor], name: str
) -> None:
    """Train `spare` a little, give it the weights of `module`, and expect the same outputs."""
    same = True
    with randomness_kept(), torch.no_grad(), suppress(Exception):  # training shows other faults
        with mode(spare, training=True):
            run(spare)
            run(spare)
        spare.load_state_dict(module.state_dict())
        outputs = []
        for each in (module, spare):
            with randomness_kept(), mode(each, training=False):
                outputs.append(run(each))
        same = torch.allclose(outputs[0], outputs[1], atol=1e-6, equal_nan=True)
    if not same and (unsaved := list(_differences(module, spare))):
        raise SettingsError(
            f"{name} depends on values that would not be saved with its weights, nor reach the "
            f"actors: {', '.join(unsaved)}. Keep each in an nn.Parameter, in a buffer made by "
            "register_buffer, or for layers in an nn.ModuleList or nn.ModuleDict."
        )


def constants(module: nn.Module, spare: nn.Module) -> dict[str, float]:
    """Return a checksum of each tensor or array that both have alike, outside their weights."""
    sums = {}
    for (path, own), other in zip(module.named_modules(), spare.modules(), strict=False):
        for key in vars(own).keys() | own._non_persistent_buffers_set:
            value = getattr(own, key)
            is_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
            is_table = is_array or (isinstance(value, Tensor) and not value.is_sparse)
            if is_table and digest(value) == digest(getattr(other, key, None)):
                values = torch.as_tensor(value.copy() if is_array else value).detach().cpu()
                values = values.flatten().to(torch.complex128).abs().nan_to_num(0, 0)
                weights = torch.arange(values.numel()) % 97 + 1  # so that their order counts
                total = (values * weights).sum()
                sums[f"{path}.{key}".lstrip(".")] = float(total.nan_to_num(0, 0, 0))
    return sums


def _differences(module: nn.Module, spare: nn.Module) -> Iterator[str]:
    for (path, own), other in zip(module.named_modules(), spare.modules(), strict=False):
        for key in sorted((vars(own).keys() - _TORCHS_OWN | own._buffers.keys()) - {"_buffers"}):
            if digest(getattr(own, key)) != digest(getattr(other, key, None)):
                yield f"{path}.{key}".lstrip(".")


@contextmanager
def randomness_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
