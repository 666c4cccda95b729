"""Models, algorithms and agents on Paddle."""

from parl.core.paddle.agent import Agent
from parl.core.paddle.algorithm import Algorithm
from parl.core.paddle.model import Model

__all__ = ["Agent", "Algorithm", "Model"]
