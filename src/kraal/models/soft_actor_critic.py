"""SAC's networks: a policy with the encoder in it, and critics that share each matrix product."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from kraal.envs import Part, Spaces
from kraal.models import encoders
from kraal.models.distributions import SquashedHead
from kraal.models.hiding import Hide


class SquashedPolicy(nn.Module):
    """ReLU layers over `features`, which are a plain vector itself. Actions span [-1, 1]."""

    def __init__(
        self,
        spaces: Spaces,
        width: int,
        depth: int,
        encoder: encoders.Encoder | None = None,
        normalise: bool = False,
    ) -> None:
        super().__init__()

        def trunk_for(part: Part) -> nn.Module:
            if part.kind == "vector":
                return encoders.dense(part.shape[0], width)
            return encoders.convolutional(part.shape, width, "small", layer_norm=True)

        self.standardise = encoders.make_normaliser(spaces, normalise)
        self.hide = Hide(spaces) if spaces.critic_obs else None
        self.trunk: nn.Module | None = None
        if encoder is not None or spaces.pixels:
            self.trunk, self.width = encoders.make_trunk(spaces, width, trunk_for, encoder)
        else:
            self.width = spaces.obs_shape[0]
        self.act_dim = spaces.act_dim
        sizes = [self.width] + [width] * depth + [2 * spaces.act_dim]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.action_head = SquashedHead()
        self.eval()

    def features(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N, width]
        inputs = self.standardise(obs)
        inputs = inputs if self.hide is None else self.hide(inputs)
        return inputs if self.trunk is None else self.trunk(inputs)

    def outputs(self, features: Tensor) -> Tensor:  # [N, width] -> [N, 2 * A]
        *hidden, last = self.layers
        for layer in hidden:
            features = layer(features).relu_()
        return last(features)

    def policy(self, obs: Tensor) -> Tensor:
        return self.outputs(self.features(obs))


class BatchRenorm(nn.BatchNorm1d):
    """Batch renormalisation (Ioffe 2017, arXiv:1702.03275), with CrossQ's constants.

    Once `settled`, its outputs in training follow the running statistics, and its gradients the
    batch's. Until then it is batch normalisation.
    """

    def __init__(self, features: int) -> None:
        super().__init__(features, eps=1e-3, momentum=0.01)

    def forward(self, input: Tensor, settled: bool = False) -> Tensor:  # [K, F, N]
        rows = input.reshape(1, self.num_features, -1)  # K * F features
        weight: Tensor = self.weight
        bias: Tensor = self.bias
        mean, variance = self.running_mean, self.running_var
        assert mean is not None and variance is not None
        if self.training and settled:
            own_variance, own_mean = torch.var_mean(rows[0].detach().float(), 1, correction=0)
            scale = (variance + self.eps).rsqrt()
            r = ((own_variance + self.eps).sqrt() * scale).clamp(1 / 3, 3)
            d = ((own_mean - mean) * scale).clamp(-5, 5)
            weight, bias = weight * r, bias + weight * d
        options = self.training, self.momentum or 0, self.eps
        return nn.functional.batch_norm(rows, mean, variance, weight, bias, *options).view_as(input)


class Critics(nn.Module):
    """`count` ReLU networks of the same `sizes`, inputs first, with one output each."""

    def __init__(self, sizes: Sequence[int], count: int = 2, batch_norm: bool = False) -> None:
        super().__init__()
        self.count = count
        self.layers = []  # a weight [K, outputs, inputs] and a bias [K, outputs, 1] each
        for index, (inputs, outputs) in enumerate(pairwise([*sizes, 1])):
            for name, columns in (("weight", inputs), ("bias", 1)):
                # Uniform within 1 / sqrt(inputs), as torch.nn.Linear starts.
                start = (2 * torch.rand(count, outputs, columns) - 1) / inputs**0.5
                self.register_parameter(f"{name}{index}", nn.Parameter(start))
            self.layers.append((f"weight{index}", f"bias{index}"))
        self.norms = nn.ModuleList(BatchRenorm(count * size) for size in sizes if batch_norm)
        self.settled = False  # see BatchRenorm
        self.bfloat16_inside = False
        self.eval()

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:  # [N, F], [N, A] -> [K, N]
        # Rows run along the last axis, since BLAS is slow when a product has very few columns.
        hidden = torch.cat([features.T, actions.T]).expand(self.count, -1, -1)
        for index, (weight, bias) in enumerate(self.layers):
            hidden = hidden.relu_() if index else hidden
            hidden = self.norms[index](hidden, self.settled) if self.norms else hidden
            # Eight bits of precision are too few for a value itself.
            short = self.bfloat16_inside and index < len(self.layers) - 1
            terms = getattr(self, bias), getattr(self, weight), hidden
            hidden = torch.baddbmm(*(t.bfloat16() if short else t.float() for t in terms))
        return hidden.squeeze(1)
