"""PARL's path to the policy distributions. The same classes serve both frameworks."""

from parl.core._distributions import (
    CategoricalDistribution,
    DiagGaussianDistribution,
    PolicyDistribution,
    SoftCategoricalDistribution,
    SoftMultiCategoricalDistribution,
)

__all__ = [
    "CategoricalDistribution",
    "DiagGaussianDistribution",
    "PolicyDistribution",
    "SoftCategoricalDistribution",
    "SoftMultiCategoricalDistribution",
]
