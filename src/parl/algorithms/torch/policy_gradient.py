"""PARL's path to `PolicyGradient`. One class serves both frameworks."""

from parl.algorithms._policy_gradient import PolicyGradient as PolicyGradient
