"""The memory that a run will need, estimated before any of it is taken.

The estimate errs low. It is there to refuse what cannot fit, and promises nothing of the rest.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from kraal._cores import available_memory
from kraal.envs import Spaces
from kraal.errors import SettingsError
from kraal.settings.run import RunSettings

if TYPE_CHECKING:
    from torch import Tensor

    from kraal.models.actor_critic import ActorCritic

# Private memory, as measured on Linux.
PYTHON_BYTES, TORCH_BYTES, ATARI_BYTES = 35 * 10**6, 125 * 10**6, 6 * 10**5
# Weights, gradients and two of Adam's averages; and for a checkpoint, all but the gradients again.
LEARNER_COPIES = 7
ACTOR_COPIES = 2  # its network, and the message with the next weights


class Need(NamedTuple):
    size: float  # in bytes
    purpose: str  # completes "... is for"
    keys: tuple[str, ...]  # the settings that make it large
    holder: Literal["learner", "device", "actors"] = "learner"  # the device is the learner's


def observation_bytes(spaces: Spaces) -> int:
    return math.prod(spaces.obs_shape) * np.dtype(spaces.obs_dtype).itemsize


def sample_rows(settings: Any, spaces: Spaces) -> int:
    """The steps in one actor's sample."""
    return int(settings.env_num * spaces.rows * settings.sample_batch_steps)


def network_needs(
    build: Callable[[], Any],
    forward: Callable[[Any, Callable[..., Any]], object],
    keys: tuple[str, ...],
    batch_rows: float,
    batch_keys: tuple[str, ...],
    actors: int,  # that hold a copy
) -> Iterator[Need]:
    """Yield what a network and its updates take. `sizes.measure` explains the two functions."""
    from kraal.models.sizes import measure  # it imports PyTorch

    weights, row = measure(build, forward)
    yield Need(LEARNER_COPIES * weights, "the network and its optimiser", keys, "device")
    yield Need(batch_rows * row, "an update", batch_keys, "device")
    if actors:
        copies = actors * ACTOR_COPIES * weights
        yield Need(copies, "the actors' networks", (*keys, "actor_num"), "actors")


def actor_needs(settings: RunSettings, spaces: Spaces, with_torch: bool) -> Iterator[Need]:
    """Yield what the actors' processes and environments take."""
    process, count = PYTHON_BYTES + (TORCH_BYTES if with_torch else 0), settings.actor_num
    yield Need(count * process, "the actors' processes", ("actor_num",), "actors")
    copy = spaces.rows * observation_bytes(spaces) + (ATARI_BYTES if spaces.atari else 0)
    copies = count * settings.env_num
    yield Need(copies * copy, "the environments", ("actor_num", "env_num"), "actors")


def blank(spaces: Spaces, rows: Callable[..., "Tensor"]) -> "Tensor":
    """Observations for the `forward` of `network_needs`."""
    return rows(*spaces.obs_shape, dtype=np.dtype(spaces.obs_dtype).name)


def one_step(network: "ActorCritic", spaces: Spaces, rows: Callable[..., "Tensor"]) -> None:
    """A `forward` for `network_needs`."""
    network(blank(spaces, rows), None if network.memory is None else rows(network.memory.size))


def require_room(needs: Iterable[Need], settings: RunSettings, device: str, local: bool) -> None:
    """Raise SettingsError unless the needs fit. Actors count only if they are `local`."""
    needs = [Need(PYTHON_BYTES + TORCH_BYTES, "PyTorch", ()), *needs]
    here = ["learner", "device"] if device == "cpu" else ["learner"]
    limits = [(here, available_memory(), "this process may use")]
    if local:
        limits.insert(0, ([*here, "actors"], available_memory(alone=False), "this machine has"))
    if device != "cpu" and (memory := _gpu_memory(device)):
        limits.append((["device"], memory, "the GPU has"))
    for holders, limit, owner in limits:
        held = [need for need in needs if need.holder in holders]
        if (total := sum(need.size for need in held)) > limit:
            size, purpose, keys, _ = max(held, key=lambda need: (bool(need.keys), need.size))
            values = ", ".join(f"{key} = {getattr(settings, key)!r}" for key in keys)
            raise SettingsError(
                f"{values or 'memory'}: the run needs {_amount(total)}, and {owner} "
                f"{_amount(limit)}. The largest part is for {purpose}: {_amount(size)}. "
                f"Lower {'one of them' if len(keys) > 1 else 'it'}, or give the run more memory"
            )


def _amount(size: float) -> str:
    if size >= 1e18:
        return "over a billion GB"
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def _gpu_memory(device: str) -> int | None:
    import torch

    if not torch.cuda.is_available():  # the GPU is Paddle's
        return None
    return int(torch.cuda.get_device_properties(device).total_memory)
