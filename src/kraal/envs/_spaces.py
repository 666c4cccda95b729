"""What a network needs to know about an environment."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from kraal.envs._nests import outline

STACKED_FRAMES = 4
ALIGNMENT = 8  # bytes, so that a part of any dtype can be viewed in place

Kind = Literal["vector", "picture", "frames", "grid", "ignore"]
MaskSource = Literal["info", "observation", "method"]
# How vectors are carried and standardised.
#   usual: all in float32.
#   extreme: some value's scale or offset is far from 1, so the statistics are in float64.
#   float64: float32 would lose some value's changes, so the vectors are in float64 too.
#   floored: as usual, but changes below about 1e-6 are lost. Only stored runs have this.
Precision = Literal["usual", "extreme", "float64", "floored"]
PICTURES = ("picture", "frames")  # the kinds of part that may be stacks
SPATIAL = (*PICTURES, "grid")


@dataclass(frozen=True)
class Part:
    """One array of an observation, as the network gets it."""

    name: str
    kind: Kind | Literal["mask"]
    shape: tuple[int, ...]
    dtype: str
    span: float = 255.0  # of a spatial part's values
    precision: Precision = field(default="usual", compare=False, repr=False)  # of a vector

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def stride(self) -> int:
        return math.ceil(self.nbytes / ALIGNMENT) * ALIGNMENT


def vector_part(shape: tuple[int, ...], precision: Precision) -> Part:
    dtype = "float64" if precision == "float64" else "float32"
    return Part("", "vector", shape, dtype, precision=precision)


@dataclass(frozen=True)
class Spaces:
    """An observation is always one array, and so is an action.

    An observation of several parts is a row of bytes, which `split` takes apart. So whatever
    stores or sends observations need not know of parts or masks.
    """

    obs_shape: tuple[int, ...]  # float32 (features,), uint8 (channels, height, width), or `parts`
    act_dim: int  # the number of discrete choices, plus that of continuous dimensions
    action_low: tuple[float, ...] | None = None  # bounds of the continuous dimensions
    action_high: tuple[float, ...] | None = None
    choices: tuple[int, ...] = ()  # sizes of the discrete factors, unless an action is one index
    parts: tuple[Part, ...] = ()  # unless an observation is one vector or one stack of pictures
    raw: bool = False  # the parts are the environment's own arrays, for an encoder of the user's
    precision: Precision = field(default="usual", compare=False, repr=False)
    critic_obs: tuple[str, ...] = field(default=(), repr=False)  # leaves that the policy never sees
    # The run began when text that changes, late masks and the like were let pass. They still are.
    lenient: bool = field(default=False, compare=False, repr=False)

    # The environment's own description, which folders of format 1 lack.
    observation_space: dict[str, object] | None = field(default=None, compare=False, repr=False)
    action_space: dict[str, object] | None = field(default=None, compare=False, repr=False)
    kinds: dict[str, Kind] = field(default_factory=dict, compare=False, repr=False)
    mask_source: MaskSource | None = field(default=None, compare=False, repr=False)
    rows: int = field(default=1, compare=False, repr=False)  # agents or sub-environments a copy
    team: bool = field(default=False, compare=False, repr=False)  # those are PettingZoo's agents
    # Where agents take turns, oppose each other or have several policies. The other fields are then
    # those of the first side.
    game: "Game | None" = field(default=None, repr=False)
    # The environment's own observation is one key of a Dict, beside its state.
    wraps_obs: bool = field(default=False, compare=False, repr=False)
    atari: bool = field(default=False, compare=False, repr=False)
    goals: bool = field(default=False, compare=False, repr=False)  # hindsight replay can serve it
    solved_score: float | None = field(default=None, compare=False, repr=False)

    @property
    def layout(self) -> tuple[Part, ...]:
        """The parts of an observation. If there is a mask, it is the last."""
        if self.parts:
            return self.parts
        if len(self.obs_shape) == 3:
            return (Part("", "picture", self.obs_shape, "uint8"),)
        return (vector_part(self.obs_shape, self.precision),)

    @property
    def inputs(self) -> list[Part]:
        """The parts that a network's trunk reads, which are all but a mask."""
        return [part for part in self.layout if part.kind != "mask"]

    @property
    def pixels(self) -> bool:
        return any(part.kind in SPATIAL for part in self.layout)

    @property
    def masked(self) -> bool:
        return self.layout[-1].kind == "mask"

    @property
    def obs_dtype(self) -> type[np.generic]:
        return np.uint8 if len(self.parts) > 1 else np.dtype(self.layout[0].dtype).type

    @property
    def continuous(self) -> bool:
        return self.action_low is not None

    @property
    def continuous_dim(self) -> int:
        return len(self.action_low or ())

    @property
    def factors(self) -> tuple[int, ...]:
        """The size of each discrete choice in an action."""
        return self.choices if self.choices or self.continuous else (self.act_dim,)

    @property
    def action_type(self) -> np.dtype:
        """An int64 index, or a float32 row: an index for each factor, then continuous values."""
        if self.choices or self.continuous:
            return np.dtype((np.float32, (len(self.choices) + self.continuous_dim,)))
        return np.dtype(np.int64)

    def split(self, obs: Any, view: Callable[[Any, str], Any] = np.ndarray.view) -> list[Any]:
        """Return `[N, *part.shape]` for each part. Those of a NumPy array are views of it."""
        if len(self.parts) < 2:
            return [obs]
        arrays, start = [], 0
        for part in self.parts:
            array = view(obs[:, start : start + part.nbytes], part.dtype)
            arrays.append(array.reshape([obs.shape[0], *part.shape]))
            start += part.stride
        return arrays


@dataclass(frozen=True)
class Side:
    """The agents that share one policy."""

    name: str
    agents: tuple[str, ...]
    spaces: Spaces


@dataclass(frozen=True)
class Game:
    sides: tuple[Side, ...]
    agents: tuple[str, ...]  # by seat
    turns: bool  # one agent moves at a time
    opposed: bool  # what one gains, another loses

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """Each seat's side, and its position among that side's agents."""
        found = {a: (i, j) for i, side in enumerate(self.sides) for j, a in enumerate(side.agents)}
        return [found[agent] for agent in self.agents]

    @cached_property
    def camps(self) -> dict[str, list[int]]:
        """The seats that win or lose together: each side's, or with one side each agent's."""
        if len(self.sides) == 1:
            return {agent: [seat] for seat, agent in enumerate(self.agents)}
        return {side.name: [*map(self.agents.index, side.agents)] for side in self.sides}


def differences(before: Spaces, now: Spaces) -> str:
    """Say how `now` differs for a network that was trained on `before`. Empty if it does not."""
    if before.game and now.game:
        old, new = (
            {s.name: list(s.agents) for s in each.sides} for each in (before.game, now.game)
        )
        if old != new:
            return f"the policies were {old}, and are now {new}"
        pairs = zip(before.game.sides, now.game.sides, strict=True)
        return "; ".join(filter(None, (differences(a.spaces, b.spaces) for a, b in pairs)))

    def observation(spaces: Spaces) -> str:
        parts = (f"{p.name or p.kind} {p.dtype}{list(p.shape)}" for p in spaces.layout)
        text = " and ".join(parts)
        return f"{text} for an own encoder" if spaces.raw else text

    def action(spaces: Spaces) -> str:
        forms = []
        if spaces.factors:
            forms.append(f"choices of {list(spaces.factors)}")
        if spaces.continuous:
            forms.append(f"values from {spaces.action_low} to {spaces.action_high}")
        return " and ".join(forms)

    def observation_parts(spaces: Spaces) -> str:
        parts = outline(spaces.observation_space).items()
        return ", ".join(text for name, text in parts if spaces.kinds.get(name) != "ignore")

    def action_parts(spaces: Spaces) -> str:
        return ", ".join(outline(spaces.action_space).values())

    def critics_keys(spaces: Spaces) -> str:
        return str(list(spaces.critic_obs))

    aspects = {"observations": observation, "actions": action, "the critic_obs": critics_keys}
    if before.kinds and now.kinds:  # parts of the same total size may still have changed places
        aspects["the observation's parts"] = observation_parts
        if action(before) == action(now):
            aspects["the action's parts"] = action_parts
    return "; ".join(
        f"{aspect} were {text(before)}, and are now {text(now)}"
        for aspect, text in aspects.items()
        if text(before) != text(now)
    )
