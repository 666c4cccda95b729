"""IMPALA's update, for any framework: the model runs there, and the targets come from NumPy.

A batch holds B unrolls of T steps, one after another, so N = B * T and row b * T + t is step t
of unroll b. A row's reward and done follow from its action.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kraal.learning import categorical
from kraal.learning._optimisers import make_optimiser
from kraal.learning.advantages import standardise
from kraal.learning.recurrence import Memory
from kraal.learning.vtrace import VTrace, vtrace

__all__ = ["Impala", "Loss", "Options"]

Tensor = Any  # of the backend in use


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


class Loss(NamedTuple):
    total_loss: Tensor
    pi_loss: Tensor
    vf_loss: Tensor
    entropy: Tensor
    vtrace_returns: VTrace  # of tensors, time-major


def policy_weights(
    returns: VTrace,
    log_rhos: np.ndarray,  # [T, B]
    options: Options,
) -> np.ndarray:  # [T, B]
    """Return the constant that multiplies each action's log-probability in the objective."""
    advantages = returns.advantages if options.clip_ratio else returns.pg_advantages
    if options.standardise_advantages:
        advantages = standardise(advantages)
    if not options.clip_ratio:
        return advantages
    # The clipped objective has the gradient of ratio * advantage, until the ratio has moved
    # far enough in the direction that pays, and none beyond.
    ratios = np.exp(log_rhos)
    return np.where((ratios - 1) * np.sign(advantages) < options.clip_ratio, ratios * advantages, 0)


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
        self._stepper: Any = None

    @property
    def stepper(self) -> Any:
        """The optimiser. It is built on first use, so that actors never pay for it."""
        if self._stepper is None:
            self._stepper = self._new_stepper(self.options.optimizer)
        return self._stepper

    def _new_stepper(self, kind: str) -> Any:
        limits = self.options.optimizer_epsilon, self.options.max_grad_norm
        return make_optimiser(kind, self.model, self.backend, *limits)

    def forward(self, obs: Any, memory: Memory | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return logits [N, A], values [N], and the recurrent state after each row or None."""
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
        """Take one gradient step on `loss`, and return what that returns."""
        loss, kl = self.loss(
            obs, actions, behaviour_logits, rewards, dones, entropy_coeff, **extras
        )
        self.stepper.minimise(loss.total_loss, float(learning_rate))
        return loss, kl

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
        memory: Memory | None = None,
        next_hints: np.ndarray | None = None,  # [N, hints] what each row passes to the next
    ) -> tuple[Loss, Tensor]:
        """Return the losses and the mean KL(target || behaviour).

        Without `bootstrap_obs`, each unroll's last row gives only its value, as the bootstrap.
        """
        steps, numpy = self.sample_batch_steps, self.backend.to_numpy
        actions, rewards, dones = numpy(actions), numpy(rewards).astype(np.float32), numpy(dones)
        if len(actions) % steps or (steps == 1 and bootstrap_obs is None):
            raise ValueError(
                f"A batch of {len(actions)} rows cannot be learnt in unrolls of {steps} steps. "
                "Give whole unrolls, of two steps or more unless bootstrap_obs is given."
            )
        logits, values, states = self.forward(obs, memory)
        log_probs = self.backend.log_softmax(logits)
        target = numpy(log_probs)
        log_ratios = target - categorical.log_softmax(numpy(behaviour_logits))
        chosen = np.eye(target.shape[1], dtype=np.float32)[actions]

        def time_major(rows: np.ndarray) -> np.ndarray:  # [N] -> [T, B]
            return rows.reshape(-1, steps).T

        def value_after(rows: np.ndarray, next_obs: Any) -> np.ndarray:
            after = None
            if memory is not None and next_hints is not None:
                keep = np.ones((len(rows), 1), np.float32)
                after = Memory(next_hints[rows], keep, numpy(states)[rows])
            with self.backend.no_grad():
                return numpy(self.forward(next_obs, after)[1])

        if truncated is not None and truncated.any():
            cut = np.flatnonzero(truncated)
            rewards[cut] += self.gamma * value_after(cut, final_obs)
        all_values = time_major(numpy(values))
        if bootstrap_obs is not None:
            last_rows = np.arange(steps - 1, len(actions), steps)
            all_values = np.vstack([all_values, value_after(last_rows, bootstrap_obs)])
        used = len(all_values) - 1
        log_rhos = time_major(log_ratios[np.arange(len(actions)), actions])[:used]
        returns = vtrace(
            log_rhos,
            time_major(np.where(dones, 0, self.gamma).astype(np.float32))[:used],
            time_major(rewards)[:used],
            all_values,
            self.clip_rho_threshold,
            self.clip_pg_rho_threshold,
            self.options.vtrace_lambda,
        )

        def rows(array: np.ndarray) -> Tensor:  # [used, B] -> [N], zero in unused rows
            padded = np.zeros((array.shape[1], steps), np.float32)
            padded[:, :used] = array.T
            return self._tensor(padded.reshape(-1))

        share = rows(np.full_like(log_rhos, 1 / log_rhos.size if self.options.mean_losses else 1))
        weights = rows(policy_weights(returns, log_rhos, self.options))
        pi_loss = -(share * weights * (log_probs * self._tensor(chosen)).sum(-1)).sum()
        vf_loss = 0.5 * (share * (values - rows(returns.vs)) ** 2).sum()
        entropy = -(share * (log_probs.exp() * log_probs).sum(-1)).sum()
        total = pi_loss + self.vf_loss_coeff * vf_loss + float(entropy_coeff) * entropy
        kl = np.asarray((np.exp(target) * log_ratios).sum(axis=-1).mean())
        targets = VTrace(*map(self._tensor, returns))
        return Loss(total, pi_loss, vf_loss, entropy, targets), self._tensor(kl)

    def _tensor(self, array: Any) -> Tensor:
        return self.backend.to_tensor(array, self.model)
