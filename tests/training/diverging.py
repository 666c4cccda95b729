"""Algorithms whose losses are not finite."""

import math

from kraal import algorithms


class Ppo(algorithms.Ppo):
    def loss(self, batch):
        loss, figures = super().loss(batch)
        return loss + math.inf, figures


class Sac(algorithms.Sac):
    def critic_loss(self, batch):
        loss, figures = super().critic_loss(batch)
        return loss + math.inf, figures
