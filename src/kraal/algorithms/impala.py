"""IMPALA's update on PyTorch."""

from typing import Protocol

from torch import Tensor

from kraal._types import StateDict
from kraal.algorithms.base import OptimiserOptions, PolicyGradient
from kraal.algorithms.impala_loss import Batch, ImpalaLoss, LossOptions, estimate
from kraal.algorithms.peers import Figures


class ImpalaOptions(LossOptions, OptimiserOptions, Protocol):
    magnet_weight: float


class Impala(PolicyGradient[Batch]):
    """IMPALA: a policy gradient on V-trace's returns. Subclass it, and override `loss`."""

    settings: ImpalaOptions

    def start(self, device: str, graphs: bool = False) -> None:
        super().start(device, graphs)
        network = self.network
        self._terms = ImpalaLoss(self.settings, network.action_head, network.value_head.weight)

    def loss(self, batch: Batch) -> tuple[Tensor, Figures]:
        estimates = estimate(self.network, batch)
        assert estimates.features is not None
        self.features = estimates.features.unflatten(0, batch.rewards.shape)
        terms = self._terms(batch, estimates, self.group.total)
        loss, figures = terms.total_loss, {}
        if batch.magnet is not None:
            policy, magnet = map(
                self.network.action_head.distribution,
                (estimates.outputs, batch.magnet.flatten(0, 1)),
            )
            distances = policy.kl(magnet) * batch.active.flatten()
            distance = distances.mean() if self.settings.mean_losses else distances.sum()
            loss, figures["magnet_kl"] = (
                loss + self.settings.magnet_weight * distance,
                distance.detach(),
            )
        return loss, figures | {
            "pi_loss": terms.pi_loss.detach(),
            "vf_loss": terms.vf_loss.detach(),
            "entropy": terms.entropy.detach(),
            "kl": terms.kl,
            "explained_variance": terms.explained_variance,
        }

    def _has_usual_shapes(self, batch: Batch) -> bool:
        return len(batch.final_places) == 0  # time-outs vary in number

    def get_state(self) -> StateDict:
        return super().get_state() | self._terms.get_state()

    def set_state(self, state: StateDict) -> None:
        super().set_state(state)
        self._terms.set_state(state)
