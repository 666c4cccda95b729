"""PopArt (van Hasselt et al. 2016): value targets are normalised, and predictions preserved."""

import numpy as np
import torch
from torch import Tensor, nn

from parl.algorithms._arguments import count, fraction, number, shaped


class PopArt(nn.Module):
    """Running statistics of the targets of a linear layer, given by its `weight` and `bias`.

    The first `norm_axes` axes of a batch are averaged over.
    """

    mean: Tensor
    mean_sq: Tensor
    debiasing_term: Tensor

    def __init__(
        self,
        weight: Tensor,  # [outputs, inputs]
        bias: Tensor,  # [outputs]
        norm_axes: int = 1,
        beta: float = 0.99999,
        epsilon: float = 1e-5,
    ) -> None:
        super().__init__()
        self.weight, self.bias = weight, shaped("bias", bias, len(weight))
        self.norm_axes = count("norm_axes", norm_axes)
        self.beta, self.epsilon = fraction("beta", beta), number("epsilon", epsilon)
        self.register_buffer("mean", bias.new_zeros(len(bias)))
        self.register_buffer("mean_sq", bias.new_zeros(len(bias)))
        self.register_buffer("debiasing_term", bias.new_zeros(()))

    @torch.no_grad()
    def update(self, x: np.ndarray | Tensor) -> None:
        """Take in a batch of targets, and rescale the layer so that it denormalises as before."""
        shape = [None for _ in range(self.norm_axes)] + [len(self.mean)]
        x = shaped("PopArt's batch", self._tensor(x), *shape)
        old_mean, old_std = self._mean_and_std()
        axes, share = tuple(range(self.norm_axes)), 1 - self.beta
        self.mean.lerp_(x.mean(axes), share)
        self.mean_sq.lerp_(x.square().mean(axes), share)
        self.debiasing_term.lerp_(x.new_ones(()), share)
        mean, std = self._mean_and_std()
        # New storage, since a loss that is not yet differentiated may hold the old weights.
        self.weight.data = self.weight * (old_std / std)[:, None]
        self.bias.data = (old_std * self.bias + old_mean - mean) / std

    def debiased_mean_var(self) -> tuple[Tensor, Tensor]:
        seen = self.debiasing_term.clamp(min=self.epsilon)
        mean = self.mean / seen
        return mean, (self.mean_sq / seen - mean.square()).clamp(min=0.01)

    def normalize(self, x: np.ndarray | Tensor) -> Tensor:
        mean, std = self._mean_and_std()
        return (self._tensor(x) - mean) / std

    def denormalize(self, x: np.ndarray | Tensor) -> np.ndarray:
        mean, std = self._mean_and_std()
        return (self._tensor(x) * std + mean).numpy(force=True)

    def _mean_and_std(self) -> tuple[Tensor, Tensor]:
        mean, variance = self.debiased_mean_var()
        return mean, variance.sqrt()

    def _tensor(self, x: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(x, dtype=self.mean.dtype, device=self.mean.device)
