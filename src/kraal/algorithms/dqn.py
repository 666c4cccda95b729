"""DQN's update (Mnih et al. 2015), with double Q-learning, n-step returns and quantiles."""

import copy
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from kraal._types import StateDict
from kraal.algorithms.base import OptimiserOptions, SingleLoss
from kraal.algorithms.peers import Figures
from kraal.learning.losses import quantile_loss
from kraal.models.q_network import QNetwork
from kraal.models.weights import copy_weights, load_weights
from kraal.ops import mode


class DqnOptions(OptimiserOptions, Protocol):
    """The settings of the same names say what these mean."""

    double_q: bool
    tau: float
    train_batch_size: int


class Batch(NamedTuple):
    """N transitions, each over one step or several."""

    obs: Tensor  # [N, ...]
    actions: Tensor  # [N, ...]
    rewards: Tensor  # [N] the steps' discounted sum, scaled if the run scales them
    next_obs: Tensor  # [N, ...] after the last of the steps
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]
    discounts: Tensor  # [N] the weight of the value of `next_obs`: 0 where it terminated
    weights: Tensor  # [N] they undo the bias of drawing by priority
    shifts: Tensor | None = None  # [N, 2] the pixels by which to move the pictures in `obs`


class Dqn(SingleLoss[Batch]):
    """Deep Q-learning. Subclass it, and override `loss`.

    Attributes:
        network: The `QNetwork` that is trained.
        target: A copy that follows it slowly.
        features: The encoder's features [N, network.width] in the last `loss`, with gradients.
        errors: The size of each transition's error in the last `loss`, which sets its priority.
    """

    BUILT_IN = ("network", "target")

    network: QNetwork
    settings: DqnOptions

    def __init__(self, network: QNetwork, settings: DqnOptions) -> None:
        super().__init__(network, settings)
        self.target = copy.deepcopy(network).requires_grad_(False)
        self.target.standardise = network.standardise

    def start(self, device: str, graphs: bool = False) -> None:
        super().start(device, graphs)
        self.errors = torch.ones(self.settings.train_batch_size, device=device)
        own, followed = self.target.state_dict(), self.network.state_dict()
        names = [k for k, v in own.items() if v.is_floating_point() and "standardise" not in k]
        self._lagging, self._leading = [own[k] for k in names], [followed[k] for k in names]

    def loss(self, batch: Batch) -> tuple[Tensor, Figures]:
        network, target, next_obs = self.network, self.target, batch.next_obs
        with torch.no_grad():
            next_features = target.features(next_obs)
            if self.settings.double_q:
                best = network.best_actions(network.features(next_obs), next_obs)
            else:
                best = target.best_actions(next_features, next_obs)
            future = target.returns(next_features, best)
            targets = batch.rewards[:, None] + batch.discounts[:, None] * future
        with mode(network.trunk, training=True):
            self.features = network.features(batch.obs, batch.shifts)
        returns = network.returns(self.features, batch.actions)
        errors = returns[:, 0] - targets[:, 0]
        losses = 0.5 * errors.square() + quantile_loss(returns[:, 1:], targets[:, 1:])
        sizes = errors.detach().abs()
        if sizes.shape == self.errors.shape:
            self.errors.copy_(sizes)
        figures = {"q_value": returns.detach()[:, 0].mean(), "td_error": sizes.mean()}
        return (batch.weights * losses).mean(), figures

    def update(self, batch: Batch, lr: float) -> Figures:
        for name, module in self.named_children():
            if self._is_own(name):
                module.train()
        figures = super().update(batch, lr)
        torch._foreach_lerp_(self._lagging, self._leading, self.settings.tau)
        return figures

    def get_state(self) -> StateDict:
        return super().get_state() | {"target": copy_weights(self.target)}

    def set_state(self, state: StateDict) -> None:
        super().set_state(state)
        load_weights(self.target, state["target"])
