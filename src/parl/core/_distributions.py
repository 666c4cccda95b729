"""Kraal's distributions under PARL's names. Results have one entry a row.

Noise comes from the framework's own generator, which is the one that PARL's programs seed.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from operator import add
from typing import Any

from kraal.models.distributions import Categorical, Gaussian
from kraal.ops import framework_of, ops_of
from parl._checks import require
from parl.core._tensor import Tensor

_SOFT_MARGIN = 1e-4  # keeps the noise in a Gumbel-softmax vector between -2.2 and 9.2


class PolicyDistribution:
    def sample(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define sample().")

    def entropy(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define entropy().")

    def logp(self, actions: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} does not define logp().")

    def kl(self, other: Any) -> Tensor:
        """Return KL(self || other)."""
        raise NotImplementedError(f"{type(self).__name__} does not define kl().")

    def _require_same_kind(self, other: object, kind: type) -> None:
        require(isinstance(other, kind), f"kl() takes another {kind.__name__}, not {other!r}.")


class CategoricalDistribution(PolicyDistribution):
    """One of A actions, from logits [N, A]. A logit of -inf rules its action out."""

    def __init__(self, logits: Tensor) -> None:
        require(
            framework_of(logits) and logits.ndim >= 2,
            "Give the logits as a tensor of shape [batch, actions].",
        )
        self.logits = logits
        # Kraal would take a middle axis for the factors of one action, and sum over it.
        self._rows = Categorical(logits.flatten(0, -2) if logits.ndim > 2 else logits)

    def sample(self) -> Tensor:  # [N] int64
        uniform = ops_of(self.logits).uniform_like(self.logits).clip(1e-20, 1 - 1e-7)
        return (self.logits + _gumbel(uniform)).argmax(-1)

    def entropy(self) -> Tensor:
        return self._unflattened(self._rows.entropy())

    def logp(self, actions: Tensor, eps: float = 1e-6) -> Tensor:
        """`eps` is unused: the logarithm is taken exactly."""
        return self._unflattened(self._rows.log_prob(actions.reshape(self._rows.logits.shape[:1])))

    def kl(self, other: "CategoricalDistribution") -> Tensor:
        self._require_same_kind(other, CategoricalDistribution)
        return self._unflattened(self._rows.kl(other._rows))

    def _unflattened(self, rows: Tensor) -> Tensor:
        return rows.reshape(self.logits.shape[:-1])


class SoftCategoricalDistribution(CategoricalDistribution):
    """A categorical whose samples are Gumbel-softmax vectors, so that gradients pass through."""

    def sample(self) -> Tensor:  # [N, A]
        ops = ops_of(self.logits)
        uniform = _SOFT_MARGIN + (1 - 2 * _SOFT_MARGIN) * ops.uniform_like(self.logits)
        return ops.softmax(self.logits + _gumbel(uniform))

    def logp(self, actions: Tensor, eps: float = 1e-6) -> Tensor:
        """Take indices [N], or vectors [N, A] that weight the actions' log-probabilities."""
        if tuple(actions.shape) == tuple(self.logits.shape):
            return (actions * self._rows.log_probs.reshape(actions.shape)).sum(-1)
        return super().logp(actions)


class SoftMultiCategoricalDistribution(PolicyDistribution):
    """Soft categoricals side by side: part i has high[i] - low[i] + 1 logits, and adds low[i]."""

    def __init__(self, logits: Tensor, low: Sequence[int], high: Sequence[int]) -> None:
        self.logits, self.low, self.high = logits, low, high
        sizes = [int(top - bottom + 1) for bottom, top in zip(low, high, strict=True)]
        require(
            sum(sizes) == logits.shape[-1],
            f"low and high describe {sum(sizes)} choices. Give that many logits a row.",
        )
        self._parts = [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
        self.categoricals = [SoftCategoricalDistribution(logits[..., p]) for p in self._parts]

    def sample(self) -> Tensor:  # shaped like the logits
        parts = zip(self.categoricals, self.low, strict=True)
        return ops_of(self.logits).concat([c.sample() + float(low) for c, low in parts], -1)

    def entropy(self) -> Tensor:
        return reduce(add, [part.entropy() for part in self.categoricals])

    def logp(self, actions: Tensor) -> Tensor:
        parts = zip(self.categoricals, self._parts, self.low, strict=True)
        return reduce(add, [c.logp(actions[..., part] - float(low)) for c, part, low in parts])

    def kl(self, other: "SoftMultiCategoricalDistribution") -> Tensor:
        self._require_same_kind(other, SoftMultiCategoricalDistribution)
        pairs = zip(self.categoricals, other.categoricals, strict=True)
        return reduce(add, [p.kl(q) for p, q in pairs])


class DiagGaussianDistribution(PolicyDistribution):
    """Independent normals, from `logits = (mean, log of the standard deviation)`, each [N, D]."""

    def __init__(self, logits: tuple[Tensor, Tensor]) -> None:
        require(
            isinstance(logits, tuple | list) and len(logits) == 2,
            "Give a pair of tensors: (mean, log of the standard deviation).",
        )
        self.logits = logits
        self.mean, self.logstd = logits[0], logits[1].expand_as(logits[0])
        self.std = self.logstd.exp()
        self._rows = Gaussian(self.mean, self.logstd)

    def sample(self) -> Tensor:  # [N, D], with gradients
        return self.mean + self.std * ops_of(self.mean).normal_like(self.mean)

    def entropy(self) -> Tensor:
        return self._rows.entropy()

    def logp(self, actions: Tensor) -> Tensor:
        return self._rows.log_prob(actions)

    def kl(self, other: "DiagGaussianDistribution") -> Tensor:
        self._require_same_kind(other, DiagGaussianDistribution)
        return self._rows.kl(other._rows)


def _gumbel(uniform: Tensor) -> Tensor:
    return -(-uniform.log()).log()
