"""A researcher's own parts of a recipe."""

import torch
from torch import nn

from kraal.algorithms import Impala, Ppo, Sac


class Reconstructing:
    """Adds a head that learns to give the observation back from the encoder's features."""

    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.head = nn.Linear(network.width, 1)

    def with_reconstruction(self, loss, figures, batch):
        error = (self.head(self.features) - batch.obs[..., :1]).square().mean()
        return loss + error, figures | {"reconstruction": error.detach()}


class MyPpo(Reconstructing, Ppo):
    def loss(self, batch):
        return self.with_reconstruction(*super().loss(batch), batch)


class MyImpala(Reconstructing, Impala):
    def loss(self, batch):
        return self.with_reconstruction(*super().loss(batch), batch)


class MySac(Reconstructing, Sac):
    def critic_loss(self, batch):
        return self.with_reconstruction(*super().critic_loss(batch), batch)


ALGORITHMS = {"ppo": MyPpo, "impala": MyImpala, "sac": MySac}


class Trace(nn.Module):
    """A core with a state of two tensors, of which one starts at other values than zeros."""

    def __init__(self, features):
        super().__init__()
        self.mix = nn.Linear(features, 8)

    def initial_state(self, rows):
        return torch.ones(rows, 2, 4), torch.zeros(rows, dtype=torch.int64)

    def forward(self, features, state, first):
        (trace, age), outputs = state, []
        for inputs, starts in zip(features, first, strict=True):
            trace = torch.where(starts[:, None, None], 1.0, trace)
            trace = 0.9 * trace + self.mix(inputs).tanh().reshape(-1, 2, 4)
            age = torch.where(starts, 0, age) + 1
            outputs.append(trace.flatten(1) / age[:, None])
        return torch.stack(outputs), (trace, age)


def falling(done):
    return 0.01 * (1 - done)
