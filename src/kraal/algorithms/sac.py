"""Soft actor-critic's update (Haarnoja et al. 2018, arXiv:1812.05905). Actions span [-1, 1].

With `batch_norm` it is CrossQ's (Bhatt et al. 2024, arXiv:1902.05605), which has no target critics.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from kraal.algorithms.optimisers import Adam
from kraal.learning.losses import soft_targets
from kraal.models.layers import mode
from kraal.models.soft_actor_critic import Critics, SquashedPolicy
from kraal.models.torch_backend import uses_bfloat16
from kraal.models.weights import copy_weights, load_weights

SETTLING_UPDATES = 100_000  # before batch renormalisation relies on its running statistics


class SacOptions(Protocol):
    """The recipe's settings of the same names say what these mean."""

    hidden_size: int
    hidden_layers: int
    critic_size: int | None
    batch_norm: bool
    precision: Any
    adam_beta1: float
    gamma: float
    tau: float
    policy_lr: float
    critic_lr: float
    policy_update_interval: int
    alpha: float
    tune_alpha: bool
    target_entropy: float | None


class Sac:
    """The policy, twin critics, their targets and the temperature, and one update of them all.

    The critics alone train an encoder, and the policy reads its features, as in DrQ-v2.
    """

    def __init__(
        self, policy: SquashedPolicy, options: SacOptions, rng: np.random.Generator, device: str
    ) -> None:
        self._options, self._rng = options, rng
        self._act_dim = policy.action_head.continuous_dim
        width = options.critic_size or options.hidden_size
        sizes = [policy.width + self._act_dim, *[width] * options.hidden_layers]
        self.policy = policy.to(device)
        self.critics = Critics(sizes, batch_norm=options.batch_norm).to(device)
        self.critics.bfloat16_inside = uses_bfloat16(options.precision, device)
        self.targets = None
        if not options.batch_norm:
            self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = torch.tensor([options.alpha], device=device).log().requires_grad_()
        encoder = [] if policy.trunk is None else policy.trunk.parameters()
        self.optimisers = {
            "policy": Adam(policy.layers.parameters(), beta1=options.adam_beta1),
            "critics": Adam([*self.critics.parameters(), *encoder], beta1=options.adam_beta1),
            "log_alpha": Adam([self.log_alpha]),
        }
        self._lagging: list[Tensor] = [*(self.targets or self.critics).parameters()]
        self._leading: list[Tensor] = [*self.critics.parameters()]
        self.updates = 0
        # A CUDA graph replaces these two.
        self.noise: Any = rng
        self.step: Callable[..., dict[str, Tensor]] = self._step

    def update(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Learn from transitions, and return figures from before the step."""
        settled = self.updates >= SETTLING_UPDATES
        self.updates += 1
        return self.step(batch, self.updates % self._options.policy_update_interval == 0, settled)

    def _step(self, batch: Mapping[str, Tensor], policy_too: bool, settled: bool) -> dict[str, Any]:
        self.critics.settled = settled
        alpha = self.log_alpha.detach().exp()[0]
        features, next_features = batch["obs"], batch["next_obs"]
        if self.policy.trunk is not None:
            with torch.no_grad():
                next_features = self.policy.features(next_features)
            with mode(self.policy.trunk, training=True):
                features = self.policy.features(features)
        figures = self._update_critics(features, next_features, batch, alpha)
        if policy_too:
            figures |= self._update_policy(features.detach(), alpha)
        return figures | {"alpha": alpha}

    def _update_critics(
        self, features: Tensor, next_features: Tensor, batch: Mapping[str, Tensor], alpha: Tensor
    ) -> dict[str, Tensor]:
        with torch.inference_mode():
            next_actions, log_probs = self._act(next_features)
        if self.targets is None:  # one batch, so that both halves have the same statistics
            pairs = (features, next_features), (batch["actions"], next_actions)
            with mode(self.critics, training=True):
                q, q_next = self.critics(*map(torch.cat, pairs)).chunk(2, dim=1)
        else:
            q = self.critics(features, batch["actions"])
            with torch.inference_mode():
                q_next = self.targets(next_features, next_actions)
        with torch.inference_mode():
            discounts = self._options.gamma * ~batch["terminated"]
            targets = soft_targets(batch["rewards"], discounts, q_next.amin(0), log_probs, alpha)
        loss = (q - targets).square().mean()
        self.optimisers["critics"].minimise(loss, self._options.critic_lr)
        with torch.no_grad():
            if self.targets is not None:
                torch._foreach_lerp_(self._lagging, self._leading, self._options.tau)
            return {"critic_loss": loss.detach(), "q_value": q.mean()}

    def _update_policy(self, features: Tensor, alpha: Tensor) -> dict[str, Tensor]:
        options = self._options
        actions, log_probs = self._act(features)
        loss = (alpha * log_probs - self.critics(features, actions).min(dim=0).values).mean()
        self.optimisers["policy"].minimise(loss, options.policy_lr)

        entropy = -log_probs.detach().mean()
        if options.tune_alpha:
            wanted = -self._act_dim if options.target_entropy is None else options.target_entropy
            alpha_loss = self.log_alpha * (entropy - wanted)
            self.optimisers["log_alpha"].minimise(alpha_loss, options.critic_lr)
        return {"policy_loss": loss.detach(), "entropy": entropy}

    def _act(self, features: Tensor) -> tuple[Tensor, Tensor]:
        distribution = self.policy.action_head.distribution(self.policy.outputs(features))
        return distribution.rsample(self.noise)

    def _networks(self) -> dict[str, torch.nn.Module]:
        networks = {"policy": self.policy, "critics": self.critics, "targets": self.targets}
        return {name: each for name, each in networks.items() if each is not None}

    def get_state(self) -> dict[str, Any]:
        return {
            "weights": {name: copy_weights(each) for name, each in self._networks().items()},
            "log_alpha": self.log_alpha.detach().cpu().numpy().copy(),
            "optimisers": {name: each.get_state() for name, each in self.optimisers.items()},
            "updates": self.updates,
            "rng": self._rng.bit_generator.state,
        }

    def set_weights(self, state: Mapping[str, Any]) -> None:
        """Take the networks and the temperature from a state."""
        state = self._upgraded(state)
        for name, network in self._networks().items():
            load_weights(network, state["weights"][name])
        self.log_alpha.detach().copy_(torch.tensor(state["log_alpha"]))

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state := self._upgraded(state))
        for name, optimiser in self.optimisers.items():
            optimiser.set_state(state["optimisers"][name])
        self.updates, self._rng.bit_generator.state = state["updates"], state["rng"]

    def _upgraded(self, state: Mapping[str, Any]) -> Mapping[str, Any]:
        """Format 1 stores a network's parameters, and each of Adam's averages, as one vector."""
        if "weights" in state:
            return state
        shapes = {name: each.state_dict() for name, each in self._networks().items()}
        shapes["log_alpha"] = {"": self.log_alpha}

        def cut(vector: np.ndarray, name: str) -> dict[str, np.ndarray]:
            edges = np.cumsum([each.numel() for each in shapes[name].values()])[:-1]
            pieces = zip(shapes[name].items(), np.split(vector, edges), strict=True)
            return {key: piece.reshape(like.shape) for (key, like), piece in pieces}

        def slots(name: str) -> dict[str, Any]:
            means, squares = (cut(state[name][key], name).values() for key in ("mean", "square"))
            return {
                str(index): {"step": state[name]["steps"], "exp_avg": mean, "exp_avg_sq": square}
                for index, (mean, square) in enumerate(zip(means, squares, strict=True))
            }

        weights = {name: cut(state[name]["parameters"], name) for name in ("policy", "critics")}
        return {
            **state,
            "weights": weights | {"targets": cut(state["targets"], "targets")},
            "log_alpha": state["log_alpha"]["parameters"],
            "optimisers": {name: slots(name) for name in self.optimisers},
        }
