"""The two forms of an exported network's inputs: flat, as it reads them, or named by key.

Each is a module around the network. `like` turns inputs of the network's into some of its own.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from gymnasium.spaces import Discrete, MultiDiscrete, flatdim
from torch import Tensor, nn

from kraal.envs import Part, Spaces
from kraal.envs._actions import factors_of
from kraal.envs._gymnasium import MASK
from kraal.envs._observations import array_space
from kraal.envs._places import Place, places, under
from kraal.policies.networks import Network

Arrays = dict[str, np.ndarray]


class Form(nn.Module):
    """`forward` takes tensors like those of `blank_inputs`, and returns those in `outputs`."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network, self.outputs = network, list(network.outputs)

    def like(self, inputs: Arrays) -> Arrays:
        raise NotImplementedError

    def blank_inputs(self, count: int) -> Arrays:
        return self.like(self.network.blank_inputs(count))

    @torch.inference_mode()
    def run(self, inputs: Arrays) -> Arrays:
        results = self(*map(torch.from_numpy, inputs.values()))
        return {name: each.numpy() for name, each in zip(self.outputs, results, strict=True)}


class Flat(Form):
    """The network's own inputs, less what only its critic sees.

    Attributes:
        layout: For each key, its `input`, and in a vector its `start`, `stop` and `coding`.
    """

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        spaces = network.spaces
        self._names = list(network.blank_inputs(1))
        self._places = places(spaces) if spaces.kinds else []
        self._seen = [place for place in self._places if place.name not in spaces.critic_obs]
        self._changed = {place.part for place in self._places if place.name in spaces.critic_obs}
        self._dropped = self._changed - {place.part for place in self._seen}
        self.layout: list[dict[str, Any]] = []
        start = 0
        for place in self._seen:
            entry: dict[str, Any] = {"key": place.name, "input": self._names[place.part]}
            if place.columns is not None:
                coding = "one-hot" if _is_discrete(place.leaf) else "values"
                entry |= {"start": start, "stop": start + flatdim(place.leaf), "coding": coding}
                start = entry["stop"]
            self.layout.append(entry)

    def explain(self) -> list[str]:
        """Say in a line each where the keys go. A plain array needs no words."""
        return [
            f"{each['input']}[{each['start']}:{each['stop']}] is "
            f"{repr(each['key']) if each['key'] else 'the observation'}"
            f"{', one-hot' if each['coding'] == 'one-hot' else ''}."
            for each in self.layout
            if "start" in each and (each["key"] or each["coding"] == "one-hot")
        ]

    def like(self, inputs: Arrays) -> Arrays:
        own = {}
        for part, name in enumerate(self._names):
            if part not in self._changed:
                own[name] = inputs[name]
            elif part not in self._dropped:
                kept = [inputs[name][:, each.columns] for each in self._seen if each.part == part]
                own[name] = np.concatenate(kept, 1)
        return own

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        given, rows, whole = list(inputs), inputs[0].shape[0], []
        for part in range(len(self._names)):
            if part in self._dropped:
                whole.append(_zeros(self.network.spaces.layout[part], rows))
            else:
                whole.append(self._widened(given.pop(0)) if part in self._changed else given.pop(0))
        return tuple(self.network(*whole))

    def _widened(self, vector: Tensor) -> Tensor:
        spans = {each["key"]: slice(each.get("start"), each.get("stop")) for each in self.layout}
        pieces = [
            vector[:, spans[name]]
            if name in spans
            else vector.new_zeros(vector.shape[0], flatdim(leaf))
            for name, leaf, _, columns in self._places
            if columns is not None
        ]
        return torch.cat(pieces, 1)


class Key(NamedTuple):
    """An input of the named form."""

    name: str
    place: Place
    space: Any  # of one array
    stacked: bool


class Named(Form):
    """An input for each key, in the environment's own dtype and shape."""

    def __init__(self, network: Network, spaces: Spaces) -> None:
        super().__init__(network)
        self._spaces, self._places = spaces, places(spaces)
        self._keys = [_key(each, spaces) for each in self._places]
        self._keys = [key for key in self._keys if key.place.name not in spaces.critic_obs]
        masks = [key for key in self._keys if under([MASK], [key.name])]
        own_mask = spaces.mask_source == "observation" and len(masks) == 1
        fits = own_mask and np.prod(masks[0].space.shape) == sum(spaces.factors)
        self._mask_key = masks[0].name if fits else None
        self._stacked = [key for key in self._keys if key.stacked]

        self._others = list(network.blank_inputs(1))[len(spaces.inputs) + bool(fits) :]
        frames = [f"frames.{key.place.name}".rstrip(".") for key in self._stacked]
        further = [*self._others, *frames, *(["episode_start"] if frames else [])]
        keys = [key.name for key in self._keys]

        def apart(name: str) -> str:  # from a key such as "state"
            return f"policy.{name}" if name in keys else name

        self._names = [*keys, *map(apart, further)]
        self.outputs = [apart(name) for name in (*self.outputs, *(f"next_{f}" for f in frames))]

    def like(self, inputs: Arrays) -> Arrays:
        parts = list(inputs.values())
        arrays = [_example(key, parts[key.place.part], self._spaces.raw) for key in self._keys]
        arrays += [inputs[name] for name in self._others]
        arrays += [parts[key.place.part].copy() for key in self._stacked]
        if self._stacked:
            arrays.append(np.arange(len(parts[0])) % 2 == 0)
        return dict(zip(self._names, arrays, strict=True))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spaces, rows, given = self._spaces, inputs[0].shape[0], iter(inputs)
        values = {key.place.name: next(given) for key in self._keys}
        others = [next(given) for _ in self._others]
        frames = {key.place.name: next(given) for key in self._stacked}
        parts, pieces = [], []
        for name, leaf, index, columns in self._places:
            part, value = spaces.layout[index], values.get(name)
            dtype = getattr(torch, part.dtype)
            if columns is not None and value is None:
                pieces.append(torch.zeros(rows, flatdim(leaf), dtype=dtype))
            elif value is None:
                parts.append(_zeros(part, rows))
            elif columns is not None:
                pieces.append(flattened(value, leaf).to(dtype))
            elif spaces.raw:
                parts.append(value.to(dtype))
            else:
                frame = shrunk(channels_first(value), part)
                if name in frames:
                    frames[name] = frame = stacked(frame, frames[name], inputs[-1])
                parts.append(frame)
        if pieces:
            parts.append(torch.cat(pieces, 1))
        if self._mask_key is not None:
            parts.append(values[self._mask_key].reshape(rows, -1).float() != 0)
        return (*self.network(*parts, *others), *frames.values())


def flattened(value: Tensor, leaf: Any) -> Tensor:  # [N, *leaf.shape] -> [N, flatdim(leaf)]
    rows = value.reshape(value.shape[0], -1)
    if not _is_discrete(leaf):
        return rows
    sizes, starts = _choices(leaf)
    factor = np.repeat(np.arange(len(sizes)), sizes)
    meaning = np.concatenate([start + np.arange(n) for n, start in zip(sizes, starts, strict=True)])
    return rows.long()[:, torch.tensor(factor)] == torch.tensor(meaning)


def channels_first(value: Tensor) -> Tensor:  # [N, ...] -> [N, C, H, W]
    """As `kraal.envs._kinds.channels_first` has it, for a batch."""
    if value.ndim > 3 and value.shape[-1] <= value.shape[-3]:
        value = value.movedim(-1, -3)
    return value.reshape(value.shape[0], -1, *value.shape[-2:])


def shrunk(frame: Tensor, part: Part) -> Tensor:  # [N, C, H, W] -> [N, C, *part.shape[1:]]
    """Average over areas. That is linear along each side, so OpenCV's matrices do it here."""
    if frame.shape[2:] != part.shape[1:]:
        down, across = (
            torch.tensor(cv2.resize(np.eye(old), (old, new), interpolation=cv2.INTER_AREA)).float()
            for old, new in zip(map(int, frame.shape[2:]), part.shape[1:], strict=True)
        )
        frame = down @ frame.float() @ across.T
        frame = (frame + 0.5).floor() if part.dtype == "uint8" else frame
    return frame.to(getattr(torch, part.dtype))


def stacked(
    frame: Tensor,  # [N, C, H, W]
    earlier: Tensor,  # [N, K * C, H, W] oldest first
    episode_start: Tensor,  # [N] bool; there the frame fills the stack
) -> Tensor:
    channels = frame.shape[1]
    going_on = torch.cat([earlier[:, channels:], frame], 1)
    filled = torch.cat([frame] * (earlier.shape[1] // channels), 1)
    return torch.where(episode_start[:, None, None, None], filled, going_on)


def _key(place: Place, spaces: Spaces) -> Key:
    is_stacked = spaces.kinds[place.name] == "picture" and not spaces.raw
    return Key(place.name or "obs", place, array_space(place.leaf), is_stacked)


def _example(key: Key, encoded: np.ndarray, raw: bool) -> np.ndarray:
    """Return values of the key's own form that are like `encoded`, which is its whole part."""
    shape, columns = (len(encoded), *key.space.shape), key.place.columns
    if columns is None:
        values = encoded if raw else np.resize(encoded, shape)
    elif _is_discrete(key.space):
        sizes, starts = _choices(key.space)
        one_hots = np.split(encoded[:, columns], sizes.cumsum()[:-1], 1)
        values = np.stack([each.argmax(1) for each in one_hots], 1) + starts
    else:
        values = encoded[:, columns]
    return values.astype(key.space.dtype).reshape(shape)


def _is_discrete(leaf: object) -> bool:
    return isinstance(leaf, Discrete | MultiDiscrete)


def _choices(leaf: Any) -> tuple[np.ndarray, np.ndarray]:
    """Flat and wide, since sums in the space's own dtype could overflow."""
    sizes, starts = factors_of(leaf)
    return sizes.ravel().astype(np.int64), starts.ravel().astype(np.int64)


def _zeros(part: Part, rows: int) -> Tensor:
    return torch.zeros(rows, *part.shape, dtype=getattr(torch, part.dtype))
