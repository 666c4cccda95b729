"""A core between a network's trunk and its heads, and the state that it carries from step to step.

Outside this module a state is one float32 row for each episode, and zeros at an episode's start.
So whatever stores or sends states need not know the core.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kraal._names import label
from kraal.envs import Spaces
from kraal.errors import SettingsError
from kraal.models.cores import CORES, CoreState
from kraal.models.layers import Dense
from kraal.models.own_module import own_and_spare, require_all_saved, save_random_tensors
from kraal.ops import mode


class History(NamedTuple):
    """What a memory reads besides the observations of T steps in B rows."""

    state: Tensor  # [B, size] from before the first step
    actions: Tensor  # [T, B, ...] and what followed them. The last step's are not read.
    rewards: Tensor  # [T, B]
    dones: Tensor  # [T, B]


class Memory(nn.Module):
    """A state holds the last action and reward, if the core reads them, and then the core's own."""

    def __init__(
        self,
        core: str | Callable[[int], nn.Module],
        spaces: Spaces,
        width: int,
        last_action: bool,
        last_reward: bool,
    ) -> None:
        super().__init__()
        self.last_action, self.last_reward = last_action, last_reward
        self._factors = spaces.factors
        self.previous_size = (spaces.act_dim if last_action else 0) + int(last_reward)
        features = width + self.previous_size
        if isinstance(core, str):
            self.core: nn.Module = CORES[core](width, self.previous_size)
            outputs = width
        else:
            self.core, outputs = _own_core(core, features)
        self.to_width = nn.Identity() if outputs == width else Dense(outputs, width, gain=1.0)

        start = self.core.initial_state(1)  # type: ignore[operator]
        self._single = isinstance(start, Tensor)
        self._forms = [(each.shape[1:], each.dtype) for each in _tensors(start)]
        self._sizes = [math.prod(shape) for shape, _ in self._forms]
        # Unless zeros are the core's own start, a last column is 1 in an episode under way.
        self._marked = not getattr(self.core, "starts_from_zeros", False)
        self.core_size = sum(self._sizes) + int(self._marked)
        self.size = self.previous_size + self.core_size

    def step(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """From features [B, width] to what is recalled [B, width], and the core's new state."""
        previous, core_state = state.split([self.previous_size, self.core_size], 1)
        recalled, core_state = self._run(features[None], previous[None], core_state)
        return recalled[0], core_state

    def forward(self, features: Tensor, history: History) -> tuple[Tensor, Tensor]:
        """Like `step`, for features [T, B, width]."""
        state, actions, rewards, dones = history
        at_first, core_state = state.split([self.previous_size, self.core_size], 1)
        later = self._previous(actions[:-1], rewards[:-1]) * ~dones[:-1, :, None]
        return self._run(features, torch.cat([at_first[None], later]), core_state, dones[:-1])

    def next_state(
        self,
        core_state: Tensor,  # [B, core_size]
        actions: Tensor,  # [B] or [B, columns]; an index of -1 stands for no action
        rewards: Tensor,  # [B]
    ) -> Tensor:  # [B, size] for episodes that go on
        return torch.cat([self._previous(actions, rewards), core_state], 1)

    def _previous(self, actions: Tensor, rewards: Tensor) -> Tensor:  # [..., previous_size]
        """One-hot choices, then continuous values and the reward, within [-1, 1]."""
        columns = [rewards.unsqueeze(-1)[..., :0]]
        if self.last_action:
            rows = actions.unsqueeze(-1) if actions.ndim == rewards.ndim else actions
            for place, size in enumerate(self._factors):
                choices = torch.arange(size, device=rows.device)
                columns.append((rows[..., place : place + 1] == choices).float())
            columns.append(rows[..., len(self._factors) :].float().clip(-1, 1))
        if self.last_reward:
            columns.append(rewards.unsqueeze(-1).clip(-1, 1))
        return torch.cat(columns, -1)

    def _run(
        self,
        features: Tensor,  # [T, B, width]
        previous: Tensor,  # [T, B, previous_size]
        rows: Tensor,  # [B, core_size]
        dones: Tensor | None = None,  # [T - 1, B]
    ) -> tuple[Tensor, Tensor]:
        starting = (
            rows[:, -1] == 0 if self._marked else torch.zeros_like(rows[:, 0], dtype=torch.bool)
        )
        first = starting[None] if dones is None else torch.cat([starting[None], dones])
        state = self._unpacked(rows, starting)
        outputs, state = self.core(torch.cat([features, previous], 2), state, first)
        columns = [each.reshape(rows.shape[0], -1).float() for each in _tensors(state)]
        if self._marked:
            columns.append(torch.ones_like(rows[:, :1]))
        return self.to_width(outputs), torch.cat(columns, 1)

    def _unpacked(self, rows: Tensor, starting: Tensor) -> CoreState:
        if self._marked:
            start = _tensors(self.core.initial_state(1))  # type: ignore[operator]
            row = torch.cat([each.reshape(1, -1).to(rows) for each in start], 1)
            rows = torch.where(starting[:, None], row, rows[:, :-1])
        tensors = [
            columns.reshape(rows.shape[0], *shape).to(dtype)
            for columns, (shape, dtype) in zip(rows.split(self._sizes, 1), self._forms, strict=True)
        ]
        return tensors[0] if self._single else tuple(tensors)


def _tensors(state: CoreState) -> tuple[Tensor, ...]:
    return (state,) if isinstance(state, Tensor) else tuple(state)


def _own_core(make: Callable[[int], nn.Module], features: int) -> tuple[nn.Module, int]:
    """Build the user's core, and find the width of its outputs by a trial pass."""
    name, steps, rows = f"The core {label(make)}", 2, 3

    def shapes(state: object, source: str) -> list[list[int]]:
        tensors = (state,) if isinstance(state, Tensor) else state
        if not isinstance(tensors, tuple | list) or not tensors:
            tensors = [torch.zeros(0)]
        if not all(isinstance(each, Tensor) and each.shape[:1] == (rows,) for each in tensors):
            raise SettingsError(
                f"{name} gives no usable state from {source} for {rows} rows. "
                f"Return a tensor or a tuple of tensors, each of shape [{rows}, ...]."
            )
        return [list(each.shape) for each in tensors]

    try:
        core = make(features)
    except Exception as error:
        raise SettingsError(
            f"{name} cannot be built ({error!r}). It is called with one argument, the number of "
            f"features, which is {features}."
        ) from error
    if not isinstance(core, nn.Module) or not hasattr(core, "initial_state"):
        raise SettingsError(f"{name} must be a torch.nn.Module that has initial_state(rows).")
    core, spare = own_and_spare(core, lambda: make(features), name)
    inputs, first = torch.zeros(steps, rows, features), torch.zeros(steps, rows, dtype=torch.bool)
    try:
        with mode(core, training=False), torch.no_grad():
            start = core.initial_state(rows)  # type: ignore[operator]
            before = shapes(start, "initial_state")
            result = core(inputs, start, first)
    except SettingsError:
        raise
    except Exception as error:
        raise SettingsError(
            f"{name} fails on features {[*inputs.shape]}: {error!r}. It needs "
            "initial_state(rows) and forward(features, state, first)."
        ) from error
    outputs = result[0] if isinstance(result, tuple) and len(result) == 2 else None
    if not isinstance(outputs, Tensor) or outputs.ndim != 3 or outputs.shape[:2] != first.shape:
        raise SettingsError(
            f"{name} must return (outputs, state), with outputs of shape [{steps}, {rows}, width] "
            f"for features {[*inputs.shape]}."
        )
    if (after := shapes(result[1], "forward")) != before:
        raise SettingsError(
            f"{name} turns a state of shapes {before} into {after}. Keep the shapes the same."
        )
    examples = torch.linspace(-1, 1, inputs.numel()).view_as(inputs)

    def run(each: Any) -> Tensor:
        return each(examples.clone(), each.initial_state(rows), first)[0]

    save_random_tensors(core, spare, run)
    require_all_saved(core, spare, run, name)
    return core, outputs.shape[2]
