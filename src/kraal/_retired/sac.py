"""Soft actor-critic (Haarnoja et al. 2018, arXiv:1812.05905). Actions span [-1, 1]."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kraal._retired.squashed_policy import LOG_STD_RANGE, layer_keys
from kraal._retired.stacked_mlp import Adam, StackedMlp
from kraal.models.torch_backend import to_numpy

__all__ = ["GreedyPolicy", "Sac", "SacOptions"]


class Squashed(NamedTuple):
    actions: Tensor  # [B, A]
    log_probs: Tensor  # [B]
    offsets: Tensor  # [B, A] from the Gaussian's mean, before tanh
    unclamped: Tensor  # [B, A] whether the log-std was within its range


def squash(
    outputs: Tensor,  # [B, 2 * A] a Gaussian's means, then its log-stds
    noise: Tensor,  # [B, A] standard normal
) -> Squashed:
    """Sample tanh of a Gaussian."""
    mean, raw_log_std = outputs.chunk(2, dim=1)
    log_std = raw_log_std.clamp(*LOG_STD_RANGE)
    offsets = log_std.exp() * noise
    u = mean + offsets
    # log(1 - tanh(u)^2) = 2 (log 2 - u - softplus(-2u)), which stays finite where tanh rounds to 1.
    terms = 2 * (u + nn.functional.softplus(-2 * u)) - 0.5 * noise * noise - log_std
    log_probs = terms.sum(dim=1) - noise.shape[1] * math.log(4 * math.sqrt(2 * math.pi))
    return Squashed(u.tanh(), log_probs, offsets, log_std == raw_log_std)


def policy_gradient(
    sample: Squashed,
    slopes: Tensor,  # [B, A] of Q with respect to the actions
    alpha: float,
) -> Tensor:  # [B, 2 * A]
    """Return the gradient of mean(alpha * log_probs - Q) with respect to `squash`'s outputs."""
    actions = sample.actions
    of_mean = 2 * alpha * actions + slopes * (actions * actions - 1)
    of_log_std = (of_mean * sample.offsets - alpha) * sample.unclamped
    return torch.cat([of_mean, of_log_std], dim=1) / len(actions)


def soft_targets(
    rewards: Tensor,  # [B]
    discounts: Tensor,  # [B] zero where the episode terminated, but not where it timed out
    q_next: Tensor,  # [2, B] the target critics' values of the policy's next action
    log_probs_next: Tensor,  # [B]
    alpha: float,
) -> Tensor:  # [B]
    return rewards + discounts * (q_next.amin(dim=0) - alpha * log_probs_next)


@dataclass(frozen=True)
class SacOptions:
    """The recipe's settings of the same names say what these mean."""

    batch_size: int
    hidden_size: int
    hidden_layers: int
    gamma: float
    tau: float
    policy_lr: float
    critic_lr: float
    policy_update_interval: int
    alpha: float
    tune_alpha: bool
    target_entropy: float | None


class Sac:
    """The policy, twin critics, their targets and the temperature, and one update of them all."""

    def __init__(
        self, options: SacOptions, obs_dim: int, act_dim: int, rng: np.random.Generator, device: str
    ) -> None:
        self._options, self._act_dim, self._rng, self._device = options, act_dim, rng, device
        hidden, rows = [options.hidden_size] * options.hidden_layers, options.batch_size
        self.policy = StackedMlp([obs_dim, *hidden, 2 * act_dim], 1, rows, rng, device)
        self.critics = StackedMlp([obs_dim + act_dim, *hidden, 1], 2, rows, rng, device)
        self.targets = StackedMlp([obs_dim + act_dim, *hidden, 1], 2, rows, rng, device)
        self.targets.parameters.copy_(self.critics.parameters)
        self._log_alpha = torch.tensor([options.alpha], device=device).log()
        self._optimisers = {
            "policy": Adam(self.policy.parameters, options.policy_lr),
            "critics": Adam(self.critics.parameters, options.critic_lr),
            "log_alpha": Adam(self._log_alpha, options.critic_lr),
        }
        self.updates = 0

    @torch.inference_mode()
    def update(self, transitions: Mapping[str, np.ndarray]) -> dict[str, float]:
        """Learn from `batch_size` rows of a rollout, or raise FloatingPointError."""
        batch = {name: self._tensor(array) for name, array in transitions.items()}
        alpha = self._log_alpha.exp().item()
        figures = self._update_critics(batch, alpha)
        self.updates += 1
        if self.updates % self._options.policy_update_interval == 0:
            figures |= self._update_policy(batch["obs"], alpha)
        return figures | {"alpha": alpha}

    def _update_critics(self, batch: Mapping[str, Tensor], alpha: float) -> dict[str, float]:
        following = self._act(batch["next_obs"])
        q_next = _values(self.targets, batch["next_obs"], following.actions)
        discounts = self._options.gamma * ~batch["terminated"]
        targets = soft_targets(batch["rewards"], discounts, q_next, following.log_probs, alpha)

        q = _values(self.critics, batch["obs"], batch["actions"])
        errors = q - targets
        loss = _finite("The critics' loss", errors.square().mean())
        gradient = self.critics.parameter_gradient(errors[..., None] / len(targets))
        self._optimisers["critics"].step(gradient)
        self.targets.parameters.lerp_(self.critics.parameters, self._options.tau)
        return {"critic_loss": loss, "q_value": q.mean().item()}

    def _update_policy(self, obs: Tensor, alpha: float) -> dict[str, float]:
        sample = self._act(obs)
        q = _values(self.critics, obs, sample.actions)
        lowest, chosen = q.min(dim=0)
        entropy = -sample.log_probs.mean().item()
        loss = _finite("The policy's loss", -lowest.mean() - alpha * entropy)
        slopes = self.critics.input_gradient(chosen, slice(obs.shape[1], None))
        gradient = self.policy.parameter_gradient(policy_gradient(sample, slopes, alpha)[None])
        self._optimisers["policy"].step(gradient)

        if self._options.tune_alpha:
            wanted = self._options.target_entropy
            surplus = entropy - (-self._act_dim if wanted is None else wanted)
            self._optimisers["log_alpha"].step(torch.full_like(self._log_alpha, surplus))
        return {"policy_loss": loss, "entropy": entropy}

    def _act(self, obs: Tensor) -> Squashed:
        noise = self._rng.standard_normal((len(obs), self._act_dim), np.float32)
        return squash(self.policy.forward(obs)[0], self._tensor(noise))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def policy_weights(self) -> dict[str, np.ndarray]:
        """Return a copy of the policy, as `GreedyPolicy`'s state dict."""
        weights: dict[str, np.ndarray] = {}
        for index, (weight, bias) in enumerate(self.policy.layers):
            arrays = to_numpy(weight[0]).copy(), to_numpy(bias[0, 0]).copy()
            weights.update(zip(layer_keys(index), arrays, strict=True))
        return weights

    def get_state(self) -> dict[str, Any]:
        return {
            **{name: optimiser.get_state() for name, optimiser in self._optimisers.items()},
            "targets": to_numpy(self.targets.parameters).copy(),
            "updates": self.updates,
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, optimiser in self._optimisers.items():
            optimiser.set_state(state[name])
        self.targets.parameters.copy_(torch.tensor(state["targets"]))
        self.updates = state["updates"]
        self._rng.bit_generator.state = state["rng"]


def _values(critics: StackedMlp, obs: Tensor, actions: Tensor) -> Tensor:  # [2, B]
    return critics.forward(torch.cat([obs, actions], dim=1)).squeeze(2)


def _finite(name: str, loss: Tensor) -> float:
    if not math.isfinite(value := loss.item()):
        raise FloatingPointError(f"{name} is {value}")
    return value


class GreedyPolicy(nn.Module):
    """Observations [B, obs_dim] to tanh of the policy's mean, [B, act_dim]."""

    def __init__(self, obs_dim: int, act_dim: int, hidden_size: int, hidden_layers: int) -> None:
        super().__init__()
        self._act_dim = act_dim
        sizes = [obs_dim, *[hidden_size] * hidden_layers, 2 * act_dim]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))

    def forward(self, obs: Tensor) -> Tensor:
        *hidden, last = self.layers
        features = obs.float()
        for layer in hidden:
            features = layer(features).relu()
        return last(features)[..., : self._act_dim].tanh()
