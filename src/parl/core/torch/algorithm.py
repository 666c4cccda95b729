"""PARL's path to `Algorithm`. One class serves both frameworks."""

from parl.core._algorithm import Algorithm as Algorithm
