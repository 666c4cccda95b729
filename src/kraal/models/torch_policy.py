"""A PyTorch network for an actor, in the form of a `DensePolicy`."""

import numpy as np
import torch

from kraal._types import Weights
from kraal.models.q_network import QNetwork
from kraal.models.soft_actor_critic import SquashedPolicy
from kraal.models.weights import load_weights


class TorchPolicy:
    def __init__(self, network: QNetwork | SquashedPolicy) -> None:
        self._network = network

    def set_weights(self, weights: Weights) -> None:
        load_weights(self._network, weights)

    @torch.inference_mode()
    def __call__(self, obs: np.ndarray) -> np.ndarray:
        return self._network.policy(torch.from_numpy(obs)).numpy()
