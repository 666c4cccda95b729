"""PARL's path to `A2C`. One class serves both frameworks."""

from parl.algorithms._a2c import A2C as A2C
