"""Models, algorithms and agents on PyTorch."""

from parl.core.torch.agent import Agent
from parl.core.torch.algorithm import Algorithm
from parl.core.torch.model import Model

__all__ = ["Agent", "Algorithm", "Model"]
