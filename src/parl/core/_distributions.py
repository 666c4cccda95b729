"""Policy distributions over tensors of either framework. Results have one entry a row."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from parl._checks import require
from parl.core._ops import Tensor, ops_of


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
            ops_of(logits) and logits.ndim >= 2,
            "Give the logits as a tensor of shape [batch, actions].",
        )
        self.logits = logits

    def sample(self) -> Tensor:  # [N] int64
        return _with_gumbel_noise(self.logits).argmax(-1)

    def entropy(self) -> Tensor:
        log_probs = _log_softmax(self.logits)
        return -(log_probs.exp() * log_probs).sum(-1)

    def logp(self, actions: Tensor, eps: float = 1e-6) -> Tensor:
        """`eps` is unused: the logarithm is taken exactly."""
        log_probs = _log_softmax(self.logits)
        columns = actions.reshape([*log_probs.shape[:-1], 1])
        return ops_of(log_probs).pick(log_probs, columns).squeeze(-1)

    def kl(self, other: "CategoricalDistribution") -> Tensor:
        self._require_same_kind(other, CategoricalDistribution)
        log_probs = _log_softmax(self.logits)
        return (log_probs.exp() * (log_probs - _log_softmax(other.logits))).sum(-1)


class SoftCategoricalDistribution(CategoricalDistribution):
    """A categorical whose samples are Gumbel-softmax vectors, so that gradients pass through."""

    def sample(self) -> Tensor:  # [N, A]
        return _log_softmax(_with_gumbel_noise(self.logits)).exp()

    def logp(self, actions: Tensor, eps: float = 1e-6) -> Tensor:
        """Take indices [N], or vectors [N, A] that weight the actions' log-probabilities."""
        if tuple(actions.shape) == tuple(self.logits.shape):
            return (actions * _log_softmax(self.logits)).sum(-1)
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
        return sum(part.entropy() for part in self.categoricals)

    def logp(self, actions: Tensor) -> Tensor:
        parts = zip(self.categoricals, self._parts, self.low, strict=True)
        return sum(c.logp(actions[..., part] - float(low)) for c, part, low in parts)

    def kl(self, other: "SoftMultiCategoricalDistribution") -> Tensor:
        self._require_same_kind(other, SoftMultiCategoricalDistribution)
        return sum(p.kl(q) for p, q in zip(self.categoricals, other.categoricals, strict=True))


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

    def sample(self) -> Tensor:  # [N, D], with gradients
        return self.mean + self.std * ops_of(self.mean).normal_like(self.mean)

    def entropy(self) -> Tensor:
        return (self.logstd + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)

    def logp(self, actions: Tensor) -> Tensor:
        scores = (actions - self.mean) / self.std
        return -(0.5 * scores**2 + self.logstd + 0.5 * math.log(2 * math.pi)).sum(-1)

    def kl(self, other: "DiagGaussianDistribution") -> Tensor:
        self._require_same_kind(other, DiagGaussianDistribution)
        spread = (self.std**2 + (self.mean - other.mean) ** 2) / (2 * other.std**2)
        return (other.logstd - self.logstd + spread - 0.5).sum(-1)


def _log_softmax(logits: Tensor) -> Tensor:
    # The floor makes 0 * log 0 come out as 0.
    return ops_of(logits).log_softmax(logits).clip(min=-1e30)


def _with_gumbel_noise(logits: Tensor) -> Tensor:
    uniform = ops_of(logits).uniform_like(logits).clip(1e-20, 1 - 1e-7)
    return logits - (-uniform.log()).log()
