"""Kraal's IMPALA loss, with PARL's signature and PARL's flat batches."""

import math
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kraal._types import StateDict
from kraal.algorithms.descent import Optimiser, Rule
from kraal.algorithms.impala_loss import Batch, ImpalaLoss, estimate
from kraal.errors import DivergedError
from kraal.learning.soap import Soap
from kraal.learning.vtrace import VTrace
from kraal.models.distributions import ActionHead
from kraal.ops import framework_of, ops_of
from parl._checks import require
from parl.core._algorithm import Algorithm
from parl.core._tensor import Tensor

Array = np.ndarray | Tensor


@dataclass(frozen=True)
class Options:
    """Additions to the published algorithm. With the defaults, it is the published one."""

    vtrace_lambda: float = 1.0
    mean_losses: bool = False  # average over the batch instead of summing
    standardise_advantages: bool = False
    advantage_decay: float = 0.0  # of the running variance that standardises advantages
    clip_ratio: float | None = None  # use PPO's clipped objective, against the acting policy
    optimizer: Any = "adam"  # "rmsprop", "soap", or on PyTorch a class of torch.optim
    optimizer_epsilon: float = 1e-8
    soap_beta2: float = 0.999
    max_grad_norm: float = 40.0
    weight_decay: float = 0.0


@dataclass(frozen=True)
class Extras:
    """What a batch may have besides PARL's five arrays."""

    bootstrap_obs: Array | None = None  # [B, ...] what follows each unroll's last step
    truncated: Array | None = None  # [N] done only because time ran out
    final_obs: Array | None = None  # [truncated.sum(), ...] what followed those steps
    active: Array | None = None  # [N] false for rows that are no steps
    replayed: Array | None = None  # [B] true for unrolls that teach only values
    raw_rewards: Array | None = None  # [N] what a memory was told, if `rewards` are scaled
    memory: Array | None = None  # [B, ...] the agent's state at each unroll's start
    gamma: float | None = None  # in place of the algorithm's own
    clip_ratio: float | None = None  # likewise


class Loss(NamedTuple):
    total_loss: Tensor
    pi_loss: Tensor
    vf_loss: Tensor
    entropy: Tensor
    vtrace_returns: VTrace  # time-major


class IMPALA(Algorithm):
    """IMPALA (Espeholt et al. 2018) on the framework of `model`.

    The model has `policy(obs)`, which gives logits [N, A], and `value(obs)`, which gives [N].
    Every named argument is needed. Losses are sums, and a bonus for entropy has a negative
    coefficient.

    `options` are additions to the published algorithm, and are off by default. They are
    `vtrace_lambda`, `mean_losses`, `standardise_advantages`, `advantage_decay`, `clip_ratio`,
    `optimizer`, `optimizer_epsilon`, `soap_beta2`, `max_grad_norm` and `weight_decay`. They mean
    the same as IMPALA's settings, among which the first is `gae_lambda`.

    Attributes:
        extras: Keywords that `learn` and `loss` take without being given them, so that they pass
            through a subclass's method that has only PARL's arguments. They are `bootstrap_obs`,
            `truncated`, `final_obs`, `active`, `replayed`, `raw_rewards` and `memory`, as in the
            application's batches, and `gamma` and `clip_ratio` in place of the algorithm's own.
        figures: The last update's `explained_variance` and `grad_norm`.
    """

    def __init__(
        self,
        model: Any,
        sample_batch_steps: int | None = None,
        gamma: float | None = None,
        vf_loss_coeff: float | None = None,
        clip_rho_threshold: float | None = None,
        clip_pg_rho_threshold: float | None = None,
        **options: Any,
    ) -> None:
        require(framework_of(model), f"The model is a {type(model).__name__}. Subclass parl.Model.")
        require(
            isinstance(sample_batch_steps, int | np.integer) and sample_batch_steps > 0,
            f"sample_batch_steps is {sample_batch_steps!r}. Give a positive int, such as 50.",
        )
        self.model, self.sample_batch_steps = model, int(sample_batch_steps or 0)
        self.gamma = _float("gamma", gamma)
        self.vf_loss_coeff = _float("vf_loss_coeff", vf_loss_coeff)
        self.clip_rho_threshold = _float("clip_rho_threshold", clip_rho_threshold)
        self.clip_pg_rho_threshold = _float("clip_pg_rho_threshold", clip_pg_rho_threshold)
        self.options = Options(**options)
        self.gae_lambda, self.mean_losses = self.options.vtrace_lambda, self.options.mean_losses
        self.standardise_advantages = self.options.standardise_advantages
        self.advantage_decay = self.options.advantage_decay
        self.extras: dict[str, Any] = {}
        self.figures: dict[str, Tensor] = {}

    def sample(self, obs: Array) -> tuple[Tensor, Tensor]:
        """Return probabilities and logits, each [N, A]. The caller draws the actions."""
        logits = self._logits(obs)
        return self._ops.softmax(logits), logits

    def predict(self, obs: Array) -> Tensor:
        """Return the most probable actions, [N]."""
        return self._logits(obs).argmax(-1)

    def learn(
        self,
        obs: Array,  # [N, ...] B unrolls of T steps, one after another
        actions: Array,  # [N]
        behaviour_logits: Array,  # [N, A]
        rewards: Array,  # [N]
        dones: Array,  # [N]
        learning_rate: float,
        entropy_coeff: float,  # negative for a bonus
        **extras: Any,
    ) -> tuple[Loss, Tensor]:
        """Take one gradient step on `loss`, and return what `loss` returned.

        The arrays have N = B * T rows: B unrolls of T steps, one after another. `extras` go to
        `loss`.
        """
        loss, kl = self.loss(
            obs, actions, behaviour_logits, rewards, dones, entropy_coeff, **extras
        )
        self.minimise(loss.total_loss, learning_rate)
        return loss, kl

    def loss(
        self,
        obs: Array,
        actions: Array,
        behaviour_logits: Array,
        rewards: Array,
        dones: Array,
        entropy_coeff: float,
        **extras: Any,
    ) -> tuple[Loss, Tensor]:
        """Return the losses and the mean KL(target || behaviour).

        The losses have `total_loss`, `pi_loss`, `vf_loss`, `entropy` and `vtrace_returns`.
        Without `bootstrap_obs`, each unroll's last step gives only its value, as the bootstrap.
        """
        given = Extras(**self.extras | extras)
        steps = self.sample_batch_steps
        count, spare = divmod(len(actions), steps)
        if spare or (steps == 1 and given.bootstrap_obs is None):
            raise ValueError(
                f"A batch of {len(actions)} rows cannot be learnt in unrolls of {steps} steps. "
                "Give whole unrolls, of two steps or more unless bootstrap_obs is given."
            )

        def time_major(array: Array) -> Tensor:  # [N, ...] -> [T, B, ...]
            tensor = self.to_tensor(array)
            return tensor.reshape([count, steps, *tensor.shape[1:]]).swapaxes(0, 1).contiguous()

        cut = np.flatnonzero([] if given.truncated is None else self._ops.to_numpy(given.truncated))
        history = None
        if given.memory is not None:
            from kraal.models.memory import History  # only PyTorch's models have one

            raw = rewards if given.raw_rewards is None else given.raw_rewards
            history = History(self.to_tensor(given.memory), *map(time_major, (actions, raw, dones)))
        batch = Batch(
            obs=time_major(obs),
            actions=time_major(actions),
            behaviour_logits=time_major(behaviour_logits),
            rewards=time_major(rewards),
            dones=time_major(dones),
            active=time_major(
                np.ones(len(actions), bool) if given.active is None else given.active
            ),
            replayed=self.to_tensor(
                np.zeros(count, bool) if given.replayed is None else given.replayed
            ),
            bootstrap_obs=None
            if given.bootstrap_obs is None
            else self.to_tensor(given.bootstrap_obs),
            final_obs=self.to_tensor(obs[:0] if given.final_obs is None else given.final_obs),
            final_places=self.to_tensor(cut % steps * count + cut // steps),
            history=history,
            gamma=self.gamma if given.gamma is None else given.gamma,
            entropy_bonus=-float(entropy_coeff),
            clip_ratio=given.clip_ratio or self.options.clip_ratio,
        )
        estimates, kl = estimate(self.model, batch), None
        if given.bootstrap_obs is None:
            head, logits = ActionHead.of(self.model), batch.behaviour_logits.flatten(0, 1)
            kl = head.distribution(estimates.outputs.detach()).kl(head.distribution(logits)).mean()
            learnt = ("actions", "behaviour_logits", "rewards", "dones", "active")
            batch = batch._replace(**{name: getattr(batch, name)[:-1] for name in learnt})
            outputs, values = estimates.outputs[:-count], estimates.values[:-1]
            estimates = estimates._replace(outputs=outputs, values=values)
        terms = self._terms(batch, estimates)
        self.figures["explained_variance"] = terms.explained_variance
        return Loss._make(terms[: len(Loss._fields)]), terms.kl if kl is None else kl

    def minimise(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step on a clipped gradient. If that is not finite, raise and change nothing."""
        gradients = self._optimiser.gradients(loss)
        self.figures["grad_norm"] = norm = self._optimiser.clip(gradients)
        if not math.isfinite((norm + loss).item()):
            raise DivergedError(f"The loss is {loss.item()}, its gradient's norm {norm.item()}")
        self._optimiser.step(gradients, float(learning_rate))

    def place(self, device: str) -> None:
        """Move the model to "cpu", "cuda" or "cuda:N". Call this before the first update."""
        self._ops.place(self.model, device)

    def to_tensor(self, array: Array) -> Tensor:
        """Return an array as a tensor of the model's framework, on the model's device."""
        return self._ops.to_tensor(array, next(iter(self.model.parameters())))

    def get_state(self) -> StateDict:
        """Return all that updates carry along, apart from the weights."""
        state = {"optimiser": self._optimiser.get_state(), "own_weights": {}}
        return state | self._terms.get_state()

    def set_state(self, state: StateDict) -> None:
        self._optimiser.set_state(state["optimiser"])
        self._terms.set_state(state)

    @property
    def optimizer(self) -> Any:
        """The framework's own optimiser, or Kraal's SOAP."""
        return getattr(self._optimiser.rule, "native", self._optimiser.rule)

    @optimizer.setter
    def optimizer(self, optimizer: object) -> None:
        self._optimiser.rule = rule = self._rule("adam")
        rule.native = optimizer  # type: ignore[attr-defined]

    @property
    def _ops(self) -> ModuleType:  # not stored, since a module cannot be copied or pickled
        return ops_of(self.model)

    @cached_property
    def _terms(self) -> ImpalaLoss:
        return ImpalaLoss(self, ActionHead.of(self.model), next(iter(self.model.parameters())))

    @cached_property
    def _optimiser(self) -> Optimiser:
        """It is built on first use, so that actors never pay for it."""
        options, parameters = self.options, list(self.model.parameters())
        rule = self._rule(options.optimizer)
        return Optimiser(parameters, rule, options.max_grad_norm, options.weight_decay)

    def _rule(self, kind: Any) -> Rule:
        parameters, epsilon = list(self.model.parameters()), self.options.optimizer_epsilon
        if kind == "soap":
            return Soap(parameters, epsilon, self.options.soap_beta2)
        if self._ops.NAME == "paddle":
            from parl.algorithms._paddle_rule import PaddleRule

            return PaddleRule(kind, parameters, epsilon)
        from kraal.algorithms.optimisers import TorchRule, make_rule

        if kind == "adam":  # programs expect `optimizer` to be PyTorch's own class
            return TorchRule(self._ops.adam(parameters, 1e-3, epsilon, fused=True), parameters)
        return make_rule(kind, parameters, epsilon)

    def _logits(self, obs: Array) -> Tensor:
        with self._ops.no_grad():
            if hasattr(self.model, "policy"):
                return self.model.policy(self.to_tensor(obs))
            return self.model.policy_and_value(self.to_tensor(obs))[0]


def _float(name: str, value: float | None) -> float:
    is_float = isinstance(value, float | np.floating)
    require(is_float, f"{name} is {value!r}. Give a float, such as 1.0.")
    return float(value or 0.0)
