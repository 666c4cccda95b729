"""Distributions over actions, on the tensors of either framework.

All have `sample`, `mode`, `log_prob` and `entropy`, a row at a time. Noise comes from a NumPy
generator, whose state a checkpoint can hold.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from kraal.ops import ops_of

if TYPE_CHECKING:
    from torch import Tensor

FORBIDDEN = -1e9  # a logit whose probability is 0. With minus infinity, p log p would be NaN.
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
LOG_STD_RANGE = (-20.0, 2.0)
LEAST_INITIAL_STD = 0.3


def _noise(draws: np.ndarray, like: Tensor) -> Tensor:
    return ops_of(like).to_tensor(draws.astype(np.float32, copy=False), like)


class Distribution(Protocol):
    def sample(self, rng: np.random.Generator) -> Tensor: ...

    def mode(self) -> Tensor: ...

    def log_prob(self, actions: Tensor) -> Tensor: ...

    def entropy(self) -> Tensor: ...

    def kl(self, other: Self) -> Tensor: ...


class Categorical:
    """Logits [N, A], or [N, K, A] for K independent choices, whose terms are then summed."""

    def __init__(self, logits: Tensor) -> None:
        self.logits = logits

    @cached_property
    def log_probs(self) -> Tensor:
        return ops_of(self.logits).log_softmax(self.logits.clip(min=FORBIDDEN))

    def _total(self, terms: Tensor) -> Tensor:
        return terms if len(terms.shape) < 2 else terms.sum(-1)

    def sample(self, rng: np.random.Generator) -> Tensor:
        """The largest logit after Gumbel noise is an exact sample."""
        return (self.logits + _noise(rng.gumbel(size=self.logits.shape), self.logits)).argmax(-1)

    def mode(self) -> Tensor:
        return self.logits.argmax(-1)

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._total(ops_of(self.logits).pick(self.log_probs, actions))

    def entropy(self) -> Tensor:
        return -self._total((self.log_probs.exp() * self.log_probs).sum(-1))

    def kl(self, other: Self) -> Tensor:
        return self._total((self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1))


class Gaussian:
    """Means and log-deviations [N, A] of A independent dimensions."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def sample(self, rng: np.random.Generator) -> Tensor:
        noise = _noise(rng.standard_normal(self.mean.shape, np.float32), self.mean)
        return self.mean + self.log_std.exp() * noise

    def mode(self) -> Tensor:
        return self.mean

    def log_prob(self, actions: Tensor) -> Tensor:
        noise = (actions - self.mean) / self.log_std.exp()
        return -(0.5 * noise * noise + self.log_std + HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_2PI)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + shift * shift - 1) - log_ratio).sum(-1)


class SquashedGaussian:
    """Tanh of a Gaussian. Its entropy has no closed form, so `rsample` gives log-densities."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std.clip(*LOG_STD_RANGE)

    def sample(self, rng: np.random.Generator) -> Tensor:
        return Gaussian(self.mean, self.log_std).sample(rng).tanh()

    def mode(self) -> Tensor:
        return self.mean.tanh()

    def rsample(self, noise: Tensor) -> tuple[Tensor, Tensor]:  # [N, A] -> [N, A], [N]
        """From standard normal noise to actions that gradients pass through, and log-densities."""
        u = self.mean + self.log_std.exp() * noise
        gaussian = noise.square().mul_(-0.5).sub_(HALF_LOG_2PI + math.log(4)) - self.log_std
        # 1 - tanh(u)^2 = 4 / (2 cosh u)^2, whose logarithm is finite where tanh rounds to 1.
        log_2_cosh = u.logaddexp(-u)
        return u.tanh(), (gaussian + log_2_cosh + log_2_cosh).sum(-1)


class Joint:
    """Independent distributions, whose actions stand side by side in float32 rows."""

    def __init__(self, parts: Sequence[Distribution], widths: Sequence[int]) -> None:
        self._parts, self._edges = parts, np.cumsum([0, *widths]).tolist()

    def _join(self, actions: Sequence[Tensor]) -> Tensor:
        ops = ops_of(actions[0])
        return ops.concat([ops.as_float(each) for each in actions], 1)

    def sample(self, rng: np.random.Generator) -> Tensor:
        return self._join([part.sample(rng) for part in self._parts])

    def mode(self) -> Tensor:
        return self._join([part.mode() for part in self._parts])

    def log_prob(self, actions: Tensor) -> Tensor:
        columns = zip(self._parts, self._edges, self._edges[1:], strict=False)
        return _sum([part.log_prob(actions[:, start:end]) for part, start, end in columns])

    def entropy(self) -> Tensor:
        return _sum([part.entropy() for part in self._parts])

    def kl(self, other: Self) -> Tensor:
        return _sum([a.kl(b) for a, b in zip(self._parts, other._parts, strict=True)])


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class ActionHead:
    """Reads a policy's outputs [N, P]: each factor's logits, then means, then log-deviations.

    With the defaults, all of them are the logits of one choice.
    """

    choices: tuple[int, ...] = ()
    continuous_dim: int = 0

    @classmethod
    def of(cls, model: object) -> ActionHead:
        """Return the model's `action_head`, or if it has none, the head of one discrete choice."""
        head = getattr(model, "action_head", None)
        return head if isinstance(head, cls) else cls()

    def initial_log_std(self, initial_std: float | None) -> np.ndarray:  # [continuous_dim]
        """By default noise has length 1. With a deviation of 1 in many joints, a body thrashes."""
        std = initial_std or max(LEAST_INITIAL_STD, self.continuous_dim**-0.5)
        return np.full(self.continuous_dim, math.log(std), np.float32)

    def outputs(
        self,
        scores: Tensor,  # [N, logits + means]
        log_std: Tensor | None,  # [means]
        mask: Tensor | None = None,  # [N, logits] true where a choice is allowed
    ) -> Tensor:  # [N, P]
        if mask is None and log_std is None:
            return scores
        ops, columns = ops_of(scores), [scores]
        if mask is not None:
            count = mask.shape[1]
            columns = [scores[:, :count] + FORBIDDEN * (1 - ops.as_float(mask)), scores[:, count:]]
        if log_std is not None:
            columns.append(log_std.expand([scores.shape[0], self.continuous_dim]))
        return ops.concat(columns, 1)

    def distribution(self, outputs: Tensor) -> Distribution:
        if not self.choices and not self.continuous_dim:
            return Categorical(outputs)
        parts: list[Distribution] = []
        widths = []
        for size, run in groupby(self.choices):  # factors of one size share their operations
            widths.append(count := len(list(run)))
            parts.append(Categorical(outputs[:, : count * size].reshape([-1, count, size])))
            outputs = outputs[:, count * size :]
        if self.continuous_dim:
            parts.append(Gaussian(*outputs.chunk(2, 1)))
            widths.append(self.continuous_dim)
        return Joint(parts, widths) if self.choices else parts[0]


class SquashedHead:
    """Reads outputs [N, 2 * A] as the means and log-deviations of a `SquashedGaussian`."""

    def distribution(self, outputs: Tensor) -> SquashedGaussian:
        return SquashedGaussian(*outputs.chunk(2, 1))


def head_of(model: object) -> ActionHead | SquashedHead:
    """Return what reads the outputs of a model's `policy`, for acting."""
    head = getattr(model, "action_head", None)
    return head if isinstance(head, SquashedHead) else ActionHead.of(model)
