"""Gradient descent on either framework: clipping, an update rule, and weight decay."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from kraal._types import StateDict
from kraal.learning import soap
from kraal.ops import ops_of

if TYPE_CHECKING:
    from torch import Tensor


class Rule(Protocol):
    """Such as Adam. It is built on a list of parameters, and changes them in place."""

    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None: ...

    def get_state(self) -> StateDict: ...

    def set_state(self, state: StateDict) -> None: ...


class Plan(NamedTuple):
    """The numbers of one step. Given these, the step only changes tensors."""

    rule: float | soap.Plan  # the learning rate, unless the rule makes more of it
    shrink: float | None  # the share of each weight that decays


class Optimiser:
    """No method waits for the device."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        rule: Rule,
        max_grad_norm: float = math.inf,
        weight_decay: float = 0,
    ) -> None:
        self.parameters, self.rule, self._ops = parameters, rule, ops_of(parameters[0])
        self._max_grad_norm, self._weight_decay = max_grad_norm, weight_decay

    def gradients(self, loss: Tensor) -> list[Tensor | None]:
        """Return one for each parameter, or None where the loss does not depend on it."""
        return self._ops.backward(loss, self.parameters)

    def clip(self, gradients: Sequence[Tensor | None]) -> Tensor:
        """Shorten the gradients in place, and return the norm that they had."""
        present = [each for each in gradients if each is not None]
        return self._ops.clip_norm(present, self._max_grad_norm)

    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        self.apply(gradients, self.plan(lr))

    def plan(self, lr: float) -> Plan:
        """Count a step, which `apply` then takes."""
        own = self.rule.plan(lr) if isinstance(self.rule, soap.Soap) else lr
        return Plan(own, lr * self._weight_decay if self._weight_decay else None)

    def apply(self, gradients: Sequence[Tensor | None], plan: Plan) -> None:
        with self._ops.no_grad():
            if isinstance(plan.rule, soap.Plan):
                assert isinstance(self.rule, soap.Soap)
                self.rule.apply(gradients, plan.rule)
            else:
                self.rule.step(gradients, plan.rule)
            if plan.shrink is not None:
                for each, gradient in zip(self.parameters, gradients, strict=True):
                    if each.ndim > 1 and gradient is not None:
                        each.subtract_(plan.shrink * each)

    def minimise(self, loss: Tensor, lr: float) -> Tensor:
        """Take one whole step, and return the gradient's norm before clipping."""
        gradients = self.gradients(loss)
        norm = self.clip(gradients)
        self.step(gradients, lr)
        return norm

    def get_state(self) -> StateDict:
        return self.rule.get_state()

    def set_state(self, state: StateDict) -> None:
        self.rule.set_state(state)
