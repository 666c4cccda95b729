"""Keeping from a policy the parts of an observation that only its critic may see."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn

from kraal.envs import Spaces
from kraal.envs._places import places


class Hide(nn.Module):
    """Puts zeros in place of `spaces.critic_obs`, in a normaliser's outputs.

    The shapes stay, so one encoder of the user's serves for the policy and for the critic.
    """

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        hidden = [place for place in places(spaces) if place.name in spaces.critic_obs]
        self._whole_parts = {place.part for place in hidden if place.columns is None}
        self._vector_parts = {place.part for place in hidden} - self._whole_parts
        columns = torch.zeros(
            spaces.inputs[-1].shape if self._vector_parts else 0, dtype=torch.bool
        )
        for place in hidden:
            if place.columns is not None:
                columns[place.columns] = True
        self.columns = nn.Buffer(columns, persistent=False)

    def forward(self, inputs: Any) -> Any:
        return self._hidden(inputs, count())

    def _hidden(self, inputs: Any, parts: Iterator[int]) -> Any:
        if isinstance(inputs, dict):
            return {key: self._hidden(each, parts) for key, each in inputs.items()}
        if not isinstance(inputs, Tensor):
            return type(inputs)([self._hidden(each, parts) for each in inputs])
        part = next(parts)
        if part in self._whole_parts:
            return torch.zeros_like(inputs)
        return inputs.masked_fill(self.columns, 0) if part in self._vector_parts else inputs
