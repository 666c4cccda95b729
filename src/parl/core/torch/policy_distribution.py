"""PARL's path to the policy distributions. The same classes serve both frameworks."""

from parl.core._distributions import CategoricalDistribution as CategoricalDistribution
from parl.core._distributions import DiagGaussianDistribution as DiagGaussianDistribution
from parl.core._distributions import PolicyDistribution as PolicyDistribution
from parl.core._distributions import SoftCategoricalDistribution as SoftCategoricalDistribution
from parl.core._distributions import (
    SoftMultiCategoricalDistribution as SoftMultiCategoricalDistribution,
)
