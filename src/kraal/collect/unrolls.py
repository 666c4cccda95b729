"""Batches of unrolls: regrouping them, and packing them for the network.

Most keys have a row for each step, one unroll after another. `PER_UNROLL` keys have a row for each
unroll, and `final_obs` one for each truncated step.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

__all__ = ["Batch", "join", "pack", "split", "unpack"]

Batch = dict[str, np.ndarray]

PER_UNROLL = ("bootstrap_obs", "policy_version", "memory")


def join(batches: Sequence[Batch], concatenate: Callable[[Any], Any] = np.concatenate) -> Batch:
    if len(batches) == 1:
        return batches[0]
    return {key: concatenate([batch[key] for batch in batches]) for key in batches[0]}


def split(batch: Batch, rows: int, unroll_steps: int) -> tuple[Batch, Batch]:
    """Return the first `rows` rows, which are whole unrolls, and the rest."""
    cuts = dict.fromkeys(PER_UNROLL, rows // unroll_steps)
    if "truncated" in batch:
        cuts["final_obs"] = int(batch["truncated"][:rows].sum())
    head = {key: array[: cuts.get(key, rows)] for key, array in batch.items()}
    return head, {key: array[cuts.get(key, rows) :] for key, array in batch.items()}


def pack(batch: Batch, stack: int) -> dict[str, Any]:
    """Replace stacks of pictures by each frame once, compressed. `unpack` undoes it exactly."""
    packed: dict[str, Any] = dict(batch)
    obs, bootstrap = packed.pop("obs"), packed.pop("bootstrap_obs")
    rows = np.concatenate([obs.reshape(len(bootstrap), -1, *obs.shape[1:]), bootstrap[:, None]], 1)
    stacks = rows.reshape(rows.shape[0] * rows.shape[1], stack, -1)  # [rows, stack, frame]
    # Most rows are the one before, moved on by a frame. The others are sent whole.
    whole = np.ones(len(stacks), bool)
    whole[1:] = (stacks[1:, :-1] != stacks[:-1, 1:]).any(axis=(1, 2))
    sent = np.repeat(whole[:, None], stack, axis=1)
    sent[:, -1] = True
    frames = zlib.compress(stacks[sent].tobytes(), level=1)
    return packed | {"packed_obs": (frames, whole, rows.shape, stack)}


def unpack(packed: Mapping[str, Any]) -> Batch:
    """Return the plain batch, whether or not it was packed."""
    batch = dict(packed)
    if "packed_obs" in batch:
        data, whole, shape, stack = batch.pop("packed_obs")
        ends = np.cumsum(np.where(whole, stack, 1))
        frames = np.frombuffer(zlib.decompress(data), np.uint8).reshape(ends[-1], -1)
        places = (ends[:, None] + np.arange(-stack, 0)).reshape(*shape[:2], stack)
        batch["obs"] = frames[places[:, :-1]].reshape(-1, *shape[2:])
        batch["bootstrap_obs"] = frames[places[:, -1]].reshape(-1, *shape[2:])
    return batch
