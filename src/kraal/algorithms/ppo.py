"""PPO's update (Schulman et al. 2017, arXiv:1707.06347)."""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from kraal.algorithms.base import OptimiserOptions, PolicyGradient
from kraal.algorithms.peers import Figures
from kraal.learning.losses import clipped_surrogate, value_loss
from kraal.models.memory import History

SIZES = 16


class PpoOptions(OptimiserOptions, Protocol):
    """The settings of the same names say what these mean."""

    epochs: int
    train_batch_size: int
    clip_value: bool
    vf_loss_coeff: float
    magnet_weight: float

    @property
    def entropy_bonus(self) -> object: ...


class Batch(NamedTuple):
    """T steps of B rows. Without a memory steps stand alone, so T is 1."""

    obs: Tensor  # [T, B, ...]
    actions: Tensor  # [T, B, ...]
    rewards: Tensor  # [T, B] scaled, if the run scales them
    log_probs: Tensor  # [T, B] of the policy that acted
    values: Tensor  # [T, B] likewise
    advantages: Tensor  # [T, B] standardised
    targets: Tensor  # [T, B] for the values
    active: Tensor | None  # [T, B] 0.0 where a row took no step. None: all did
    history: History | None  # for a network with a memory
    entropy_bonus: float
    clip_ratio: float
    magnet: Tensor | None = None  # [T, B, P] the outputs of an earlier policy, in self-play

    def rows(self, chosen: Tensor) -> "Batch":
        def of(steps: Tensor) -> Tensor:
            return steps.index_select(1, chosen)

        history = self.history
        if history is not None:
            state, actions, rewards, dones = history
            history = History(state[chosen], of(actions), of(rewards), of(dones))
        return Batch(
            of(self.obs),
            of(self.actions),
            of(self.rewards),
            of(self.log_probs),
            of(self.values),
            of(self.advantages),
            of(self.targets),
            None if self.active is None else of(self.active),
            history,
            self.entropy_bonus,
            self.clip_ratio,
            None if self.magnet is None else of(self.magnet),
        )


class Ppo(PolicyGradient[Batch]):
    """Proximal policy optimisation. Subclass it, and override `loss`."""

    settings: PpoOptions

    def minibatches(
        self, batch: Batch, rng: np.random.Generator, varies: bool = False
    ) -> Iterator[Batch]:
        """Deal every row out anew for each epoch. `varies`: other batches have other sizes."""
        steps, rows = batch.values.shape
        count = min(math.ceil(rows * steps / self.settings.train_batch_size), rows)
        total, most = rows, self.settings.train_batch_size
        if steps == 1 and varies and count > 1:
            # The number of steps varies, so a few are dealt twice. All minibatches then come in a
            # few sizes, each of which a graph can serve.
            grain = max(1, most // SIZES)
            total = count * min(most, grain * math.ceil(rows / count / grain))
        for _ in range(self.settings.epochs):
            order = torch.as_tensor(
                np.resize(rng.permutation(rows), total), device=batch.values.device
            )
            for chosen in order.tensor_split(count):
                yield batch.rows(chosen)

    def loss(self, batch: Batch) -> tuple[Tensor, Figures]:
        settings, network, shape = self.settings, self.network, batch.values.shape

        def mean(terms: Tensor) -> Tensor:
            if batch.active is None:
                return terms.mean()
            return terms @ batch.active.flatten() / batch.active.sum().clamp(min=1)

        outputs, values, features, _ = network(batch.obs.flatten(0, 1), batch.history)
        self.features = features.unflatten(0, shape)
        policy = network.action_head.distribution(outputs)
        log_ratios = policy.log_prob(batch.actions.flatten(0, 1)) - batch.log_probs.flatten()
        value_clip = batch.clip_ratio if settings.clip_value else None

        pi_loss = -mean(clipped_surrogate(log_ratios, batch.advantages.flatten(), batch.clip_ratio))
        vf_loss = mean(
            value_loss(values, batch.targets.flatten(), batch.values.flatten(), value_clip)
        )
        with torch.set_grad_enabled(settings.entropy_bonus != 0):
            entropy = mean(policy.entropy())
        loss = pi_loss + settings.vf_loss_coeff * vf_loss - batch.entropy_bonus * entropy

        figures = {}
        if batch.magnet is not None:
            distance = mean(policy.kl(network.action_head.distribution(batch.magnet.flatten(0, 1))))
            loss, figures["magnet_kl"] = loss + settings.magnet_weight * distance, distance.detach()

        with torch.no_grad():
            changes = log_ratios.expm1()
            return loss, figures | {
                "pi_loss": pi_loss.detach(),
                "vf_loss": vf_loss.detach(),
                "entropy": entropy.detach(),
                "kl": mean(changes - log_ratios),
                "clip_fraction": mean((changes.abs() > batch.clip_ratio).float()),
            }
