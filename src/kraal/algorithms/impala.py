"""IMPALA's update (Espeholt et al. 2018, arXiv:1802.01561), on either framework.

A batch holds B unrolls of T steps, one after another, so N = B * T and row b * T + t is step t
of unroll b. A row's reward and done follow from its action.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kraal.learning.advantages import explained_variance, standardise
from kraal.learning.losses import clipped_surrogate, value_loss
from kraal.learning.soap import Soap
from kraal.learning.vtrace import VTrace, vtrace
from kraal.models.distributions import ActionHead
from kraal.models.layers import Tensor, mode
from kraal.models.recurrence import Memory

__all__ = ["Impala", "Loss", "Options"]


@dataclass(frozen=True)
class Options:
    """Additions to the published algorithm. With the defaults, it is the published one."""

    vtrace_lambda: float = 1.0
    mean_losses: bool = False  # average over the batch instead of summing
    standardise_advantages: bool = False
    clip_ratio: float | None = None  # use PPO's clipped objective, against the acting policy
    optimizer: Literal["adam", "rmsprop", "soap"] = "adam"
    optimizer_epsilon: float = 1e-8
    max_grad_norm: float = 40.0
    soap_beta2: float = 0.999
    advantage_decay: float = 0.0  # of the running variance that standardises advantages
    weight_decay: float = 0.0


class Loss(NamedTuple):
    total_loss: Tensor
    pi_loss: Tensor
    vf_loss: Tensor
    entropy: Tensor
    vtrace_returns: VTrace  # of tensors, time-major


def _alone(own: Tensor) -> Tensor:
    """A sum over all learners, where there is one."""
    return own


class Impala:
    """Trains a model that has `policy_and_value(obs)`, or `policy(obs)` and `value(obs)`.

    A recurrent one has `unroll(obs, memory)`, which also returns its state after each row.
    """

    def __init__(
        self,
        model: Any,
        backend: Any,
        sample_batch_steps: int,
        gamma: float,
        vf_loss_coeff: float,
        clip_rho_threshold: float | None,
        clip_pg_rho_threshold: float | None,
        **options: Any,
    ) -> None:
        self.model, self.backend = model, backend
        self.sample_batch_steps, self.gamma = sample_batch_steps, gamma
        self.vf_loss_coeff = vf_loss_coeff
        self.clip_rho_threshold = clip_rho_threshold
        self.clip_pg_rho_threshold = clip_pg_rho_threshold
        self.options = Options(**options)
        self._optimiser: Any = None
        self._advantage_sums: Tensor = None  # [2] running sums of variances and of their weights
        # CUDA graphs replace the first of these, and several learners both.
        self.objective: Callable[..., tuple[Tensor, dict[str, Tensor]]] = self._objective
        self.total: Callable[[Tensor], Tensor] = _alone

    @property
    def optimiser(self) -> Any:
        """It is built on first use, so that actors never pay for it."""
        if self._optimiser is None:
            self._optimiser = self._new_optimiser(self.options.optimizer)
        return self._optimiser

    stepper = optimiser  # its released name

    def _new_optimiser(self, kind: str) -> Any:
        limits = self.options.optimizer_epsilon, self.options.max_grad_norm
        if kind == "soap":
            return Soap(self.model, self.backend, *limits, self.options.soap_beta2)
        return self.backend.Optimiser(self.model, kind, *limits)

    def forward(self, obs: Any, memory: Memory | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return outputs [N, P], values [N], and the recurrent state after each row or None."""
        obs = self._tensor(obs)
        if memory is not None:
            return self.model.unroll(obs, Memory(*map(self._tensor, memory)))
        if hasattr(self.model, "policy_and_value"):
            logits, values = self.model.policy_and_value(obs)
            return logits, values, None
        return self.model.policy(obs), self.model.value(obs), None

    def learn(
        self,
        obs: Any,  # [N, ...]
        actions: Any,  # [N]
        behaviour_logits: Any,  # [N, A]
        rewards: Any,  # [N]
        dones: Any,  # [N]
        learning_rate: float,
        entropy_coeff: float,  # negative for a bonus
        **extras: Any,
    ) -> tuple[Loss, Tensor]:
        """Take one gradient step on `loss` and return what that does, if it is finite."""
        loss, kl = self.loss(
            obs, actions, behaviour_logits, rewards, dones, entropy_coeff, **extras
        )
        self.optimiser.minimise(loss.total_loss, float(learning_rate))
        return loss, kl

    def update(self, learning_rate: float, entropy_coeff: float, **batch: Any) -> dict[str, Tensor]:
        """Like `learn`, in training mode. It returns figures, and never waits for the device."""
        # As an array it is a CUDA graph's input. As a number, each value would need its own graph.
        loss, figures = self.objective(entropy_coeff=np.array(entropy_coeff, np.float32), **batch)
        figures["grad_norm"] = self.optimiser.minimise(loss, learning_rate, check=False)
        if shrink := learning_rate * self.options.weight_decay:
            with self.backend.no_grad():
                for each in self.model.parameters():
                    if each.ndim > 1 and each.grad is not None:
                        each.subtract_(shrink * each)
        return figures

    def _objective(self, **arguments: Any) -> tuple[Tensor, dict[str, Tensor]]:
        with mode(self.model, training=True):
            loss, kl = self.loss(**arguments)
        *terms, returns = loss
        figures = {name: term.detach() for name, term in zip(Loss._fields, terms, strict=False)}
        figures["explained_variance"] = explained_variance(returns.advantages, returns.vs)
        return loss.total_loss, figures | {"kl": kl}

    def loss(
        self,
        obs: Any,
        actions: Any,
        behaviour_logits: Any,
        rewards: Any,
        dones: Any,
        entropy_coeff: float,
        *,
        bootstrap_obs: np.ndarray | None = None,  # [B, ...] what follows each unroll's last row
        truncated: np.ndarray | None = None,  # [N] done only because time ran out
        final_obs: np.ndarray | None = None,  # [truncated.sum(), ...] what followed those rows
        active: np.ndarray | None = None,  # [N] false for rows that are no steps
        replayed: np.ndarray | None = None,  # [N] true for rows that teach only values
        memory: Memory | None = None,
        next_hints: np.ndarray | None = None,  # [N, hints] what each row passes to the next
        gamma: float | None = None,  # in place of the algorithm's own
    ) -> tuple[Loss, Tensor]:
        """Return the losses and the mean KL(target || behaviour).

        Without `bootstrap_obs`, each unroll's last row gives only its value, as the bootstrap.
        """
        steps, nn, options = self.sample_batch_steps, self.backend, self.options
        if len(actions) % steps or (steps == 1 and bootstrap_obs is None):
            raise ValueError(
                f"A batch of {len(actions)} rows cannot be learnt in unrolls of {steps} steps. "
                "Give whole unrolls, of two steps or more unless bootstrap_obs is given."
            )
        gamma = self.gamma if gamma is None else gamma
        used = steps if bootstrap_obs is not None else steps - 1

        def time_major(rows: Any) -> Tensor:  # [N] -> [used, B]
            return self._tensor(rows).reshape([-1, steps]).T[:used]

        def value_after(rows: np.ndarray | slice, next_obs: Any) -> Tensor:
            after = None
            if memory is not None and next_hints is not None:
                state = states[rows if isinstance(rows, slice) else self._tensor(rows)]
                after = Memory(next_hints[rows], state[:, :1] * 0 + 1, state)
            return self.forward(next_obs, after)[1]

        outputs, values, states = self.forward(obs, memory)
        head, actions = ActionHead.of(self.model), self._tensor(actions)
        policy, behaviour = map(head.distribution, (outputs, self._tensor(behaviour_logits)))
        log_probs = time_major(policy.log_prob(actions))
        log_rhos = log_probs - time_major(behaviour.log_prob(actions)).detach()

        with nn.no_grad(), mode(self.model, training=False):
            rewards = nn.as_float(self._tensor(rewards))
            if final_obs is not None and len(final_obs):  # a time-out is paid its future
                cut = np.flatnonzero(nn.to_numpy(truncated))
                rewards[self._tensor(cut)] += gamma * value_after(cut, final_obs)
            all_values = values.detach().reshape([-1, steps]).T
            if bootstrap_obs is not None:
                last_rows = slice(steps - 1, None, steps)
                all_values = nn.concatenate(
                    [all_values, value_after(last_rows, bootstrap_obs)[None]]
                )
            discounts = gamma * (1 - nn.as_float(time_major(dones)))
            returns = vtrace(
                *(log_rhos.detach(), discounts, time_major(rewards), all_values),
                *(self.clip_rho_threshold, self.clip_pg_rho_threshold, options.vtrace_lambda),
            )
            real = discounts * 0 + 1 if active is None else nn.as_float(time_major(active))
            fresh = real if replayed is None else real * (1 - nn.as_float(time_major(replayed)))
            share, policy_share = (
                rows / self.total(rows.sum()).clip(min=1) if options.mean_losses else rows
                for rows in (real, fresh)
            )
            advantages = returns.advantages if options.clip_ratio else returns.pg_advantages
            if options.standardise_advantages:
                advantages = standardise(advantages, fresh, self.total, self._running_variance)
            kl = policy.kl(behaviour)
            kl = kl.mean() if replayed is None else (fresh * time_major(kl)).sum() / fresh.sum()

        if options.clip_ratio:
            gains = clipped_surrogate(log_rhos, advantages, options.clip_ratio)
        else:
            gains = log_probs * advantages
        pi_loss = -(policy_share * gains).sum()
        vf_loss = (share * value_loss(time_major(values), returns.vs)).sum()
        entropy = (policy_share * time_major(policy.entropy())).sum()
        weight: Tensor = entropy_coeff  # a CUDA graph gives it as a tensor
        weight = weight.reshape([]) if isinstance(weight, nn.Tensor) else float(weight)
        total = pi_loss + self.vf_loss_coeff * vf_loss + weight * entropy
        return Loss(total, pi_loss, vf_loss, entropy, returns), kl

    def _running_variance(self, variance: Tensor) -> Tensor:
        """By its own variance, a batch with no reward in it would have its noise blown up."""
        if not self.options.advantage_decay:
            return variance
        newest = self.backend.concatenate([variance.reshape([1]), variance.reshape([1]) * 0 + 1])
        if self._advantage_sums is None:
            self._advantage_sums = newest * 0
        self._advantage_sums.lerp_(newest, 1 - self.options.advantage_decay)
        return self._advantage_sums[0] / self._advantage_sums[1]

    def get_state(self) -> dict[str, Any]:
        """All that updates carry along, apart from the weights."""
        state = {"optimiser": self.optimiser.get_state()}
        if self._advantage_sums is not None:
            state["advantage_sums"] = self.backend.to_numpy(self._advantage_sums).copy()
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.optimiser.set_state(state["optimiser"])
        if "advantage_sums" in state:
            self._advantage_sums = self._tensor(np.array(state["advantage_sums"]))

    def _tensor(self, array: Any) -> Tensor:
        return self.backend.to_tensor(array, self.model)
