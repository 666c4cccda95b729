"""SAC's networks: a policy with the encoder in it, and critics that share each matrix product."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from kraal.envs import Spaces
from kraal.envs._spaces import Part
from kraal.models import encoders, torch_backend
from kraal.models.distributions import ActionHead


class SquashedPolicy(nn.Module):
    """ReLU layers over `features`, which are a plain vector itself. Actions span [-1, 1]."""

    def __init__(
        self, spaces: Spaces, width: int, depth: int, encoder: encoders.Encoder | None = None
    ) -> None:
        super().__init__()

        def trunk_for(part: Part) -> nn.Module:
            if part.kind == "vector":
                return encoders.dense(torch_backend, part.shape[0], width)
            return encoders.convolutional(torch_backend, part.shape, width, "small", True)

        self.standardise = encoders.make_normaliser(torch_backend, spaces, standardise=False)
        self.trunk: nn.Module | None = None
        if encoder is not None:
            self.trunk, self.width = encoders.own_trunk(torch_backend, spaces, encoder)
        elif spaces.pixels:
            self.trunk = encoders.make_trunk(torch_backend, spaces, width, trunk_for)
            self.width = width
        else:
            self.width = spaces.obs_shape[0]
        sizes = [self.width, *[width] * depth, 2 * spaces.act_dim]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.action_head = ActionHead((), spaces.act_dim, squashed=True)
        self.eval()

    def features(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N, width]
        return obs if self.trunk is None else self.trunk(self.standardise(obs))

    def outputs(self, features: Tensor) -> Tensor:  # [N, width] -> [N, 2 * A]
        *hidden, last = self.layers
        for layer in hidden:
            features = layer(features).relu_()
        return last(features)

    def policy(self, obs: Tensor) -> Tensor:
        return self.outputs(self.features(obs))


class Critics(nn.Module):
    """`count` ReLU networks of the same `sizes`, inputs first, with one output each."""

    def __init__(self, sizes: Sequence[int], count: int = 2) -> None:
        super().__init__()
        self.count = count
        self.layers = []  # a weight [K, outputs, inputs] and a bias [K, outputs, 1] each
        for index, (inputs, outputs) in enumerate(pairwise([*sizes, 1])):
            for name, columns in (("weight", inputs), ("bias", 1)):
                # Uniform within 1 / sqrt(inputs), as torch.nn.Linear starts.
                start = (2 * torch.rand(count, outputs, columns) - 1) / inputs**0.5
                self.register_parameter(f"{name}{index}", nn.Parameter(start))
            self.layers.append((f"weight{index}", f"bias{index}"))

    def forward(self, features: Tensor, actions: Tensor) -> Tensor:  # [N, F], [N, A] -> [K, N]
        # Rows run along the last axis, since BLAS is slow when a product has very few columns.
        hidden = torch.cat([features, actions], dim=1).T.expand(self.count, -1, -1)
        for index, (weight, bias) in enumerate(self.layers):
            hidden = hidden.relu_() if index else hidden
            hidden = torch.baddbmm(getattr(self, bias), getattr(self, weight), hidden)
        return hidden.squeeze(1)
