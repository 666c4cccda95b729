"""IMPALA's loss (Espeholt et al. 2018, arXiv:1802.01561), on either framework.

A batch holds T steps of B rows. A step's reward and done follow from its action.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from kraal._types import StateDict
from kraal.learning.advantages import explained_variance, standardise
from kraal.learning.losses import clipped_surrogate, value_loss
from kraal.learning.vtrace import VTrace, vtrace
from kraal.models.distributions import ActionHead
from kraal.ops import mode, ops_of

if TYPE_CHECKING:
    from torch import Tensor

    from kraal.models.memory import History


class Batch(NamedTuple):
    obs: Tensor  # [T, B, ...]
    actions: Tensor  # [T, B, ...]
    behaviour_logits: Tensor  # [T, B, P] the outputs of the policy that acted
    rewards: Tensor  # [T, B] scaled, if the run scales them
    dones: Tensor  # [T, B]
    active: Tensor  # [T, B] false where a row took no step
    replayed: Tensor  # [B] true for rows that teach only values
    bootstrap_obs: Tensor | None  # [B, ...] what follows the last step
    final_obs: Tensor  # [K, ...] what followed the steps that timed out
    final_places: Tensor  # [K] those steps, as t * B + b
    history: History | None  # for a network with a memory
    gamma: float
    entropy_bonus: float
    clip_ratio: float | None  # for PPO's clipped objective, against the policy that acted
    magnet: Tensor | None = None  # [T, B, P] the outputs of an earlier policy, in self-play


class Estimates(NamedTuple):
    """What a model makes of a batch. Gradients pass through the first three."""

    outputs: Tensor  # [T * B, P]
    values: Tensor  # [T, B]
    features: Tensor | None  # [T * B, width]
    bootstrap_values: Tensor  # [B]
    final_values: Tensor | None  # [K]


class Terms(NamedTuple):
    total_loss: Tensor
    pi_loss: Tensor
    vf_loss: Tensor
    entropy: Tensor
    vtrace_returns: VTrace[Tensor]
    kl: Tensor  # the mean KL(target || behaviour)
    explained_variance: Tensor


class LossOptions(Protocol):
    """The settings of the same names say what these mean."""

    vf_loss_coeff: float
    clip_rho_threshold: float
    clip_pg_rho_threshold: float
    gae_lambda: float
    mean_losses: bool
    standardise_advantages: bool
    advantage_decay: float


def estimate(model: Any, batch: Batch) -> Estimates:
    """The model is an `ActorCritic`, or has `policy` and `value`, or `policy_and_value`."""
    obs, history, ops = batch.obs.flatten(0, 1), batch.history, ops_of(model)
    features = core_state = final_values = None
    if hasattr(model, "values_after"):
        outputs, values, features, core_state = model(obs, history)
    elif hasattr(model, "policy_and_value"):
        outputs, values = model.policy_and_value(obs)
    else:
        outputs, values = model.policy(obs), model.value(obs)
    values = values.reshape(batch.rewards.shape)

    def value_of(obs: Tensor) -> Tensor:
        found = model.value(obs) if hasattr(model, "value") else model.policy_and_value(obs)[1]
        return found.reshape([-1])

    with ops.no_grad(), mode(model, training=False):
        if batch.bootstrap_obs is None:
            bootstrap_values = values[-1].detach()
        elif history is None:
            bootstrap_values = value_of(batch.bootstrap_obs)
        else:
            state = model.memory.next_state(core_state, history.actions[-1], history.rewards[-1])
            bootstrap_values = model(batch.bootstrap_obs, state).values
        if len(batch.final_places) and history is None:
            final_values = value_of(batch.final_obs)
        elif len(batch.final_places):
            final_values = model.values_after(
                batch.final_obs, batch.final_places, features, history
            )
    return Estimates(outputs, values, features, bootstrap_values, final_values)


def _returns(
    batch: Batch, estimates: Estimates, log_rhos: Tensor, options: LossOptions
) -> VTrace[Tensor]:
    ops = ops_of(log_rhos)
    rewards = ops.as_float(batch.rewards).flatten()
    if estimates.final_values is not None:  # a time-out is paid its future
        rewards[batch.final_places] += batch.gamma * estimates.final_values
    return vtrace(
        log_rhos.detach(),
        batch.gamma * (1 - ops.as_float(batch.dones)),
        rewards.reshape(batch.rewards.shape),
        ops.concat([estimates.values.detach(), estimates.bootstrap_values[None]]),
        options.clip_rho_threshold,
        options.clip_pg_rho_threshold,
        options.gae_lambda,
    )


class ImpalaLoss:
    """From batch to batch it keeps the running variance that standardises advantages."""

    def __init__(self, options: LossOptions, head: ActionHead, like: Tensor) -> None:
        self._options, self._head = options, head
        # Running sums of the variances, and of their weights. `like` is on the learner's device.
        self._sums = ops_of(like).to_tensor(np.zeros(2, np.float32), like)

    def __call__(
        self,
        batch: Batch,
        estimates: Estimates,
        total: Callable[[Tensor], Tensor] = lambda own: own,  # adds other learners' sums
    ) -> Terms:
        options, ops, shape = self._options, ops_of(batch.rewards), batch.rewards.shape
        policy = self._head.distribution(estimates.outputs)
        behaviour = self._head.distribution(batch.behaviour_logits.flatten(0, 1))
        actions = batch.actions.flatten(0, 1)
        log_probs = policy.log_prob(actions).reshape(shape)
        log_rhos = log_probs - behaviour.log_prob(actions).reshape(shape).detach()

        with ops.no_grad():
            returns = _returns(batch, estimates, log_rhos, options)
            value_weights = ops.as_float(batch.active)
            policy_weights = value_weights * (1 - ops.as_float(batch.replayed))
            advantages = returns.pg_advantages if batch.clip_ratio is None else returns.advantages
            if options.standardise_advantages:
                advantages = standardise(advantages, policy_weights, total, self._running_variance)
            kls = policy.kl(behaviour).reshape(shape)
            kl = (policy_weights * kls).sum() / policy_weights.sum().clip(min=1)
            explained = explained_variance(returns.advantages, returns.vs)
            if options.mean_losses:
                value_weights = value_weights / total(value_weights.sum()).clip(min=1)
                policy_weights = policy_weights / total(policy_weights.sum()).clip(min=1)

        if batch.clip_ratio is None:
            gains = log_probs * advantages
        else:
            gains = clipped_surrogate(log_rhos, advantages, batch.clip_ratio)
        pi_loss = -(policy_weights * gains).sum()
        vf_loss = (value_weights * value_loss(estimates.values, returns.vs)).sum()
        entropy = (policy_weights * policy.entropy().reshape(shape)).sum()
        loss = pi_loss + options.vf_loss_coeff * vf_loss - batch.entropy_bonus * entropy
        return Terms(loss, pi_loss, vf_loss, entropy, returns, kl, explained)

    def _running_variance(self, variance: Tensor) -> Tensor:
        """By its own variance, a batch with no reward in it would have its noise blown up."""
        if not self._options.advantage_decay:
            return variance
        newest = ops_of(variance).stack([variance, variance.new_ones([])])
        self._sums.lerp_(newest, 1 - self._options.advantage_decay)
        return self._sums[0] / self._sums[1]

    def get_state(self) -> StateDict:
        return {"advantage_sums": ops_of(self._sums).to_numpy(self._sums).copy()}

    def set_state(self, state: StateDict) -> None:
        self._sums[:] = ops_of(self._sums).to_tensor(np.array(state["advantage_sums"]), self._sums)
