"""PARL's flat layout of unrolls, and packing it for the network.

A dict holds B unrolls of T steps. Most of its arrays have N = B * T rows, one unroll after another.
Some have a row for each unroll, and `final_obs` has one for each truncated step.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from kraal.collect.record import Unroll
from kraal.envs import STACKED_FRAMES
from kraal.errors import RunError

__all__ = ["from_rows", "pack", "to_rows", "unpack"]

Rows = dict[str, np.ndarray]
Packed = Mapping[str, Any]  # rows, whose pictures may be compressed

NEEDED = ("obs", "actions", "behaviour_logits", "rewards", "dones")
PER_UNROLL = ("policy_version", "replayed")  # in unrolls of one step, their size would not tell


def to_rows(unroll: Unroll) -> Rows:
    """Return the flat form of a record."""
    steps = unroll.steps | unroll.extras
    rows = {key: each.swapaxes(0, 1).reshape(-1, *each.shape[2:]) for key, each in steps.items()}
    rows["final_obs"] = unroll.time_outs()[1]
    optional = {"bootstrap_obs": unroll.bootstrap_obs, "memory": unroll.state}
    return rows | unroll.per_row | {key: each for key, each in optional.items() if each.shape[1]}


def from_rows(packed: Packed, steps: int) -> Unroll:
    """Return the record of unrolls of this length. A key of the user's is placed by its size."""
    rows = {key: np.asarray(each) for key, each in unpack(packed).items()}
    if missing := [key for key in NEEDED if key not in rows]:
        raise RunError(f"An actor's sample has no {missing[0]!r}. Return {', '.join(NEEDED)}.")
    count, spare = divmod(len(rows["actions"]), steps)
    if spare:
        raise RunError(
            f"An actor's sample has {len(rows['actions'])} actions. Return whole unrolls of "
            f"sample_batch_steps = {steps}."
        )
    final_obs = rows.pop("final_obs", rows["obs"][:0])
    bootstrap_obs = rows.pop("bootstrap_obs", np.zeros((count, 0), np.float32))
    state = rows.pop("memory", np.zeros((count, 0), np.float32))
    per_step = {
        "truncated": np.zeros((steps, count), bool),
        "active": np.ones((steps, count), bool),
    }
    per_row = {}
    for key, each in rows.items():
        if each.shape[:1] == (count * steps,) and key not in PER_UNROLL:
            per_step[key] = each.reshape(count, steps, *each.shape[1:]).swapaxes(0, 1)
        elif each.shape[:1] == (count,) and key not in (*NEEDED, "truncated", "active"):
            per_row[key] = each
        else:
            raise RunError(
                f"{key!r} in an actor's sample has shape {list(each.shape)}. Give it a row for "
                f"each of the {count * steps} steps or, if it is a key of your own, for each of "
                f"the {count} unrolls."
            )
    truncated = per_step.pop("truncated").astype(bool)
    if len(final_obs) != truncated.sum():
        raise RunError("An actor's sample needs one row of 'final_obs' for each truncated step.")
    return Unroll(
        obs=per_step.pop("obs"),
        actions=per_step.pop("actions"),
        rewards=per_step.pop("rewards"),
        dones=per_step.pop("dones").astype(bool),
        truncated=truncated,
        active=per_step.pop("active").astype(bool),
        reset=truncated,
        final_obs=final_obs,
        bootstrap_obs=bootstrap_obs,
        state=state,
        extras=per_step,
        per_row=per_row,
    )


def pack(batch: Rows, stack: int = STACKED_FRAMES) -> Packed:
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


def unpack(packed: Packed) -> Rows:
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
