"""Soft actor-critic's update (Haarnoja et al. 2018, arXiv:1812.05905). Actions span [-1, 1].

With `batch_norm` it is CrossQ's (Bhatt et al. 2024, arXiv:1902.05605), which has no target critics.
"""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from kraal._types import StateDict
from kraal.algorithms.base import Algorithm
from kraal.algorithms.cpu_graphs import CpuGraphed
from kraal.algorithms.descent import Optimiser, Plan
from kraal.algorithms.graphs import Graphed
from kraal.algorithms.optimisers import OwnOptimiser, make_rule
from kraal.algorithms.peers import Figures
from kraal.learning.losses import soft_targets
from kraal.models.soft_actor_critic import Critics, SquashedPolicy
from kraal.models.weights import copy_weights, load_weights
from kraal.ops import mode
from kraal.ops.devices import uses_bfloat16
from kraal.ops.on_torch import upload

SOAP_BETA2 = 0.999
SETTLING_UPDATES = 100_000  # before batch renormalisation relies on its running statistics


class SacOptions(Protocol):
    """The settings of the same names say what these mean."""

    seed: int
    hidden_size: int
    hidden_layers: int
    critic_size: int | None
    batch_norm: bool
    adam_beta1: float
    tau: float
    policy_update_interval: int
    alpha: float
    tune_alpha: bool
    target_entropy: float | None

    @property
    def precision(self) -> str: ...

    @property
    def optimizer(self) -> str | OwnOptimiser: ...


class Batch(NamedTuple):
    """N transitions, each over `n_step` steps or fewer."""

    obs: Tensor  # [N, ...]
    actions: Tensor  # [N, A]
    rewards: Tensor  # [N] the steps' discounted sum, scaled if the run scales them
    next_obs: Tensor  # [N, ...]
    terminated: Tensor  # [N]
    truncated: Tensor  # [N]
    discounts: Tensor  # [N] the weight of the value of `next_obs`: 0 where it terminated


class Plans(NamedTuple):
    """The optimisers' steps in one update. The last two are None where only the critics learn."""

    critics: Plan
    policy: Plan | None
    log_alpha: Plan | None


@dataclass(frozen=True)
class _Fixed:
    """A CUDA graph takes these for constants, as the optimisers' kernels do."""

    plans: Plans


class Sac(Algorithm):
    """Soft actor-critic. Subclass it, and override `critic_loss` or `policy_loss`.

    The critics alone train an encoder, and the policy reads its features, as in DrQ-v2.
    With `critic_obs`, the policy and the critics each train an encoder of their own.

    Attributes:
        network: The policy, with any encoder in it.
        critics: From features and actions to the two critics' values, [2, N].
        settings: The run's settings.
        features: What the critics read, [N, network.width]. They have gradients after
            `critic_loss`, and none in `policy_loss`, which follows it on the same batch.
    """

    BUILT_IN = ("network", "critics", "critic_trunk", "targets", "log_alpha")

    features: Tensor
    _entropy: Tensor | None
    _noise: Tensor | None = None  # [2, N, A], for the critics' loss and for the policy's

    def __init__(self, network: SquashedPolicy, settings: SacOptions) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        width = settings.critic_size or settings.hidden_size
        sizes = [network.width + network.act_dim] + [width] * settings.hidden_layers
        self.critics = Critics(sizes, batch_norm=settings.batch_norm)
        self._asymmetric = network.hide is not None
        self.critic_trunk = copy.deepcopy(network.trunk) if self._asymmetric else None
        self.targets = None
        if not settings.batch_norm:
            self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        self.log_alpha = nn.Parameter(torch.tensor([settings.alpha]).log())
        self.rng = np.random.default_rng(settings.seed)  # for the noise, and for drawing batches
        self.updates = 0
        self._standardises = bool(network.standardise.state_dict())

    def start(self, device: str, graphs: bool = False) -> None:
        super().start(device)
        settings, network, own = self.settings, self.network, self.own_parameters()
        for critics in filter(None, (self.critics, self.targets)):
            critics.bfloat16_inside = uses_bfloat16(settings.precision, device)
        trunk = self._critics_trunk()
        encoder = [] if trunk is None else trunk.parameters()
        policy = network if self._asymmetric else network.layers
        trained: dict[str, list[Tensor]] = {
            "policy": [*policy.parameters(), *own],
            "critics": [*self.critics.parameters(), *encoder, *own],
        }
        self._optimisers = {
            name: Optimiser(
                each, make_rule(settings.optimizer, each, 1e-8, SOAP_BETA2, settings.adam_beta1)
            )
            for name, each in trained.items()
        }
        self._optimisers["log_alpha"] = Optimiser(
            [self.log_alpha], make_rule("adam", [self.log_alpha])
        )
        self._lagging: list[Tensor] = [*(self.targets or self.critics).parameters()]
        self._leading: list[Tensor] = [*self.critics.parameters()]
        self._own_modules = [each for name, each in self.named_children() if self._is_own(name)]
        self._run: Callable[[Batch, Tensor, bool, Plans], Figures] = self._step
        if graphs and device == "cpu":
            self._run = CpuGraphed(self._step)
        elif graphs and settings.optimizer == "adam":  # SOAP's new bases need the host
            self._run = _on_cuda(self._step, device)

    def critic_loss(self, batch: Batch) -> tuple[Tensor, Figures]:
        """Return what the critics and the encoder minimise, and figures that become metrics."""
        features, next_features = batch.obs, batch.next_obs
        if (trunk := self._critics_trunk()) is not None:
            with torch.no_grad():
                next_features = trunk(self.network.standardise(next_features))
            with mode(trunk, training=True):
                features = trunk(self.network.standardise(features))
        elif self._standardises:
            features, next_features = map(self.network.standardise, (features, next_features))
        self.features = features
        with torch.no_grad():
            next_actions, log_probs = self._act(batch.next_obs, next_features, draw=0)
        if self.targets is None:  # one batch, so that both halves have the same statistics
            both = torch.cat([features, next_features]), torch.cat([batch.actions, next_actions])
            with mode(self.critics, training=True):
                q, q_next = self.critics(*both).chunk(2, dim=1)
        else:
            q = self.critics(features, batch.actions)
            with torch.no_grad():
                q_next = self.targets(next_features, next_actions)
        with torch.no_grad():
            lower = q_next.amin(0)
            targets = soft_targets(batch.rewards, batch.discounts, lower, log_probs, self._alpha)
        return (q - targets).square().mean(), {"q_value": q.detach().mean()}

    def policy_loss(self, batch: Batch) -> tuple[Tensor, Figures]:
        """Return what the policy minimises, and figures that become metrics."""
        with mode(self.network, training=True) if self._asymmetric else nullcontext():
            actions, log_probs = self._act(batch.obs, self.features, draw=1)
        values = self.critics(self.features, actions).min(dim=0).values
        self._entropy = -log_probs.detach().mean()
        return (self._alpha * log_probs - values).mean(), {"entropy": self._entropy}

    def update(self, batch: Batch, policy_lr: float, critic_lr: float) -> Figures:
        """Learn from transitions, and return figures from before the step."""
        settled = self.updates >= SETTLING_UPDATES
        self.updates += 1
        optimisers = self._optimisers
        plans = Plans(optimisers["critics"].plan(critic_lr), None, None)
        if self.updates % self.settings.policy_update_interval == 0:
            alpha_plan = optimisers["log_alpha"].plan(critic_lr)
            plans = Plans(plans.critics, optimisers["policy"].plan(policy_lr), alpha_plan)
        for each in self._own_modules:
            each.train()
        draws = 1 if plans.policy is None else 2
        noise = self.rng.standard_normal((draws, *batch.actions.shape), np.float32)
        return self._run(batch, upload(noise, batch.actions.device), settled, plans)

    def _step(self, batch: Batch, noise: Tensor, settled: bool, plans: Plans) -> Figures:
        self.critics.settled, self._noise = settled, noise
        self._alpha = self.log_alpha.detach().exp()[0]
        loss, figures = self.call_loss("critic_loss", batch)
        self._descend("critics", loss, plans.critics)
        figures = figures | {"critic_loss": loss.detach(), "alpha": self._alpha}
        if self.targets is not None:
            with torch.no_grad():
                torch._foreach_lerp_(self._lagging, self._leading, self.settings.tau)
        if plans.policy is not None and plans.log_alpha is not None:
            figures |= self._step_policy(batch, plans.policy, plans.log_alpha)
        self._noise = None
        return figures

    def _step_policy(self, batch: Batch, plan: Plan, alpha_plan: Plan) -> Figures:
        settings = self.settings
        self.features, self._entropy = self.features.detach(), None
        loss, figures = self.call_loss("policy_loss", batch)
        self._descend("policy", loss, plan)
        if settings.tune_alpha:
            if self._entropy is None:  # a subclass's own loss did not measure it
                self._entropy = -self._act(batch.obs, self.features, draw=1)[1].detach().mean()
            usual = -self.network.act_dim
            wanted = usual if settings.target_entropy is None else settings.target_entropy
            self._descend("log_alpha", self.log_alpha * (self._entropy - wanted), alpha_plan)
        return figures | {"policy_loss": loss.detach()}

    def _descend(self, name: str, loss: Tensor, plan: Plan) -> None:
        """Other weights that the loss depends on get no gradients, and so cost nothing."""
        parameters = self._optimisers[name].parameters
        wanted = [each for each in parameters if each.requires_grad]
        found = iter(torch.autograd.grad(loss, wanted, allow_unused=True))
        gradients = [next(found) if each.requires_grad else None for each in parameters]
        self._optimisers[name].apply(gradients, plan)

    def _critics_trunk(self) -> nn.Module | None:
        return self.critic_trunk if self._asymmetric else self.network.trunk

    def _act(self, obs: Tensor, critics_features: Tensor, draw: int) -> tuple[Tensor, Tensor]:
        features = self.network.features(obs) if self._asymmetric else critics_features
        distribution = self.network.action_head.distribution(self.network.outputs(features))
        drawn, shape = self._noise, distribution.mean.shape
        if drawn is not None and draw < len(drawn) and drawn.shape[1:] == shape:
            return distribution.rsample(drawn[draw])
        noise = self.rng.standard_normal(shape, np.float32)  # a subclass has a batch of its own
        return distribution.rsample(upload(noise, features.device))

    def _networks(self) -> dict[str, nn.Module]:
        networks = {
            "policy": self.network,
            "critics": self.critics,
            "critic_trunk": self.critic_trunk,
            "targets": self.targets,
        }
        return {name: each for name, each in networks.items() if each is not None}

    def get_state(self) -> StateDict:
        return {
            "weights": {name: copy_weights(each) for name, each in self._networks().items()},
            "own_weights": self.own_weights(),
            "log_alpha": self.log_alpha.numpy(force=True).copy(),
            "optimisers": {name: each.get_state() for name, each in self._optimisers.items()},
            "updates": self.updates,
            "rng": self.rng.bit_generator.state,
        }

    def set_weights(self, state: StateDict) -> None:
        """Take the networks and the temperature from a state."""
        for name, network in self._networks().items():
            load_weights(network, state["weights"][name])
        self.log_alpha.detach().copy_(torch.tensor(state["log_alpha"]))

    def set_state(self, state: StateDict) -> None:
        self.set_weights(state)
        self.load_own_weights(state.get("own_weights", {}))
        for name, optimiser in self._optimisers.items():
            optimiser.set_state(state["optimisers"][name])
        self.updates, self.rng.bit_generator.state = state["updates"], state["rng"]


def _on_cuda(step: Callable[..., Figures], device: str) -> Callable[..., Figures]:
    graphed = Graphed(lambda *args: step(*args[:-1], args[-1].plans), device)
    return lambda *args: graphed(*args[:-1], _Fixed(args[-1]))
