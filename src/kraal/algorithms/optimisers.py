"""From the `optimizer` setting to an object with `minimise`, `get_state` and `set_state`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from kraal.learning.soap import Soap
from kraal.models import torch_backend
from kraal.models.torch_backend import clipped_gradients, to_numpy


def make_optimiser(
    kind: str,
    model: torch.nn.Module,
    epsilon: float,
    max_grad_norm: float,
    soap_beta2: float = 0.999,
) -> Any:
    if kind == "soap":
        return Soap(model, torch_backend, epsilon, max_grad_norm, soap_beta2)
    return Adam(model.parameters(), epsilon, max_grad_norm)


class Adam:
    """PyTorch's fused Adam kernel, without its class.

    That takes over a second to import, and on a small network its checks outlast the step itself.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        epsilon: float = 1e-8,
        max_grad_norm: float | None = None,
        beta1: float = 0.9,
    ) -> None:
        every = list(parameters)
        self._slots = {
            str(index): {
                "step": each.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(each),
                "exp_avg_sq": torch.zeros_like(each),
            }
            for index, each in enumerate(every)
            if each.requires_grad
        }
        self._parameters = [each for each in every if each.requires_grad]
        self._one = every[0].new_ones((), dtype=torch.float32)  # a number is wrapped for each step
        self._epsilon, self._max_grad_norm, self._beta1 = epsilon, max_grad_norm, beta1

    def minimise(self, loss: Tensor, learning_rate: float, check: bool = False) -> Tensor | None:
        """Take one step, and return the gradient's norm if it is clipped."""
        parameters, norm = self._parameters, None
        if self._max_grad_norm is None:  # other weights that the loss depends on cost nothing
            gradients: Any = torch.autograd.grad(loss, parameters, allow_unused=True)
        else:
            norm = clipped_gradients(loss, parameters, self._max_grad_norm, check)
            gradients = [each.grad for each in parameters]
        used = [
            (each, _laid_out_as(each, gradient), *slots.values())
            for each, gradient, slots in zip(
                parameters, gradients, self._slots.values(), strict=True
            )
            if gradient is not None
        ]
        weights, gradients, steps, means, squares = map(list, zip(*used, strict=True))
        with torch.no_grad():
            torch._foreach_add_(steps, self._one, alpha=1.0)
            torch._fused_adam_(
                *(weights, gradients, means, squares, [], steps),
                lr=learning_rate,
                beta1=self._beta1,
                beta2=0.999,
                eps=self._epsilon,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
            )
        return norm

    def get_state(self) -> dict[str, Any]:
        return {
            index: {name: to_numpy(tensor).copy() for name, tensor in slots.items()}
            for index, slots in self._slots.items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for index, slots in state.items():
            for name, array in slots.items():
                self._slots[index][name].copy_(torch.tensor(array))


def _laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """The fused kernel walks through memory, and takes no notice of strides."""
    same = gradient.stride() == parameter.stride()
    return gradient if same else torch.empty_like(parameter).copy_(gradient)
