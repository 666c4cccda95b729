"""DQN's network: an encoder, and duelling heads for the mean and the quantiles of the return."""

import torch
from torch import Tensor, nn

from kraal.envs import Part, Spaces
from kraal.envs._spaces import PICTURES
from kraal.learning.augmentation import shifted
from kraal.models import encoders
from kraal.models.distributions import ActionHead
from kraal.models.layers import Dense


class QNetwork(nn.Module):
    """It gives a value for each choice. An action of several choices has the mean of theirs.

    Quantiles make richer targets for the encoder, but their mean misses rare rewards. So actions
    are chosen by an output of their own, which learns the mean itself.

    Attributes:
        width: The number of the encoder's features.
    """

    greedy = True  # its outputs are no distribution to draw from

    def __init__(
        self,
        spaces: Spaces,
        width: int,
        quantiles: int,
        normalise: bool,
        encoder: encoders.Encoder | None = None,
    ) -> None:
        super().__init__()

        def trunk_for(part: Part) -> nn.Module:
            if part.kind == "vector":
                return encoders.with_offsets(encoders.dense(part.shape[0], width, layer_norm=True))
            return encoders.convolutional(part.shape, width, "small", layer_norm=True)

        self.spaces, self.quantiles = spaces, quantiles
        self.standardise = encoders.make_normaliser(spaces, normalise, gently=True)
        self.trunk, self.width = encoders.make_trunk(spaces, width, trunk_for, encoder)
        self.policy_head = Dense(self.width, spaces.act_dim, gain=0.01)  # the advantages
        self.value_head = Dense(self.width, 1, gain=0.01)
        self.quantile_head = Dense(self.width, quantiles * (spaces.act_dim + 1), gain=0.01)
        self.action_head = ActionHead(spaces.choices)
        starts = torch.tensor([0, *spaces.factors[:-1]]).cumsum(0)
        self.starts = nn.Buffer(starts, persistent=False)
        self.eval()

    def features(self, obs: Tensor, shifts: Tensor | None = None) -> Tensor:  # -> [N, width]
        """Pictures move by `shifts` [N, 2] once they are standardised, which goes by the pixel."""
        inputs = self.standardise(obs)
        if shifts is not None and isinstance(inputs, list):
            parts = zip(inputs, self.spaces.inputs, strict=True)
            inputs = [shifted(x, shifts) if part.kind in PICTURES else x for x, part in parts]
        elif shifts is not None:
            inputs = shifted(inputs, shifts)
        return self.trunk(inputs)

    def policy(self, obs: Tensor) -> Tensor:  # [N, ...] -> [N, A]
        """Return each choice's value. One that a mask forbids has a very low one."""
        features = self.features(obs)
        return self._masked(_duel(self.value_head(features), self.policy_head(features)), obs)

    def best_actions(self, features: Tensor, obs: Tensor) -> Tensor:  # -> [N, ...]
        """Return the best that are allowed. The `features` are those of `obs`."""
        return self.action_head.distribution(self._masked(self.policy_head(features), obs)).mode()

    def _masked(self, values: Tensor, obs: Tensor) -> Tensor:
        mask = encoders.split_parts(self.spaces, obs)[-1] if self.spaces.masked else None
        return self.action_head.outputs(values, None, mask)

    def returns(self, features: Tensor, actions: Tensor) -> Tensor:  # -> [N, 1 + quantiles]
        """Return the mean of these actions' returns, and then their quantiles."""
        means = _duel(self.value_head(features), self.policy_head(features))
        outputs = self.quantile_head(features).unflatten(1, (self.quantiles, -1))
        table = torch.cat([means[:, None], _duel(outputs[..., :1], outputs[..., 1:])], 1)
        choices = actions.long().reshape(len(actions), 1, -1) + self.starts
        return table.gather(2, choices.expand(-1, table.shape[1], -1)).mean(2)


def _duel(values: Tensor, advantages: Tensor) -> Tensor:  # [..., 1], [..., A] -> [..., A]
    """Wang et al. 2016, arXiv:1511.06581, equation 9."""
    return advantages + (values - advantages.mean(-1, keepdim=True))
