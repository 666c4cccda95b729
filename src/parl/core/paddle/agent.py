"""PARL's path to `Agent`. One class serves both frameworks."""

from parl.core._agent import Agent as Agent
