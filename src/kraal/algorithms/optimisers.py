"""From the `optimizer` setting to an update rule on PyTorch."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kraal._names import label
from kraal._types import StateDict
from kraal.algorithms.descent import Rule
from kraal.errors import SettingsError
from kraal.learning.soap import Soap
from kraal.ops.on_torch import set_rate, to_numpy

OwnOptimiser = Callable[[list[Tensor]], torch.optim.Optimizer]

RMSPROP_DECAY = 0.99


def make_rule(
    kind: str | OwnOptimiser,
    parameters: Sequence[Tensor],
    epsilon: float = 1e-8,
    soap_beta2: float = 0.999,
    adam_beta1: float = 0.9,
) -> Rule:
    if kind == "adam":
        return Adam(parameters, epsilon, adam_beta1)
    if kind == "soap":
        return Soap(parameters, epsilon, soap_beta2)
    if isinstance(kind, str):
        rmsprop = torch.optim.RMSprop(parameters, alpha=RMSPROP_DECAY, eps=epsilon)
        return TorchRule(rmsprop, parameters)
    return TorchRule(_own_optimiser(kind, parameters), parameters)


def _own_optimiser(make: OwnOptimiser, parameters: Sequence[Tensor]) -> torch.optim.Optimizer:
    name = f"The optimizer {label(make)}"
    try:
        optimiser = make(list(parameters))
    except Exception as error:
        raise SettingsError(
            f"{name} cannot be built ({error!r}). It is called with one argument, the list of "
            "parameters. Give it any others with functools.partial."
        ) from error
    if not isinstance(optimiser, torch.optim.Optimizer):
        raise SettingsError(f"{name} gave a {type(optimiser).__name__}. Give one of torch.optim.")
    closure = inspect.signature(optimiser.step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        raise SettingsError(
            f"{name} works out the loss several times in a step, and an update gives it one "
            "gradient. Choose an optimiser that needs no closure."
        )
    return optimiser


class TorchRule:
    """One of `torch.optim`. Groups whose rates differ at the start keep their proportions."""

    def __init__(self, native: torch.optim.Optimizer, parameters: Sequence[Tensor]) -> None:
        self.native, self._parameters = native, parameters
        rates = [float(group.get("lr") or 0) for group in native.param_groups]
        self._shares = [rate / max(rates) for rate in rates] if len(set(rates)) > 1 else None

    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        for each, gradient in zip(self._parameters, gradients, strict=True):
            each.grad = None if gradient is None else _laid_out_as(each, gradient)
        set_rate(self.native, lr)
        for group, share in zip(self.native.param_groups, self._shares or (), strict=False):
            group["lr"] *= share
        self.native.step()

    def get_state(self) -> StateDict:
        """Some optimisers keep counts and estimates in their groups, so those are kept too."""
        state = self.native.state_dict()
        groups = [
            {key: value for key, value in group.items() if isinstance(value, int | float | Tensor)}
            for group in state["param_groups"]
        ]
        stored = {str(index): slots for index, slots in state["state"].items()} | {"groups": groups}
        return tree_map_only(Tensor, lambda tensor: to_numpy(tensor).copy(), stored)

    def set_state(self, state: StateDict) -> None:
        slots = tree_map_only(np.ndarray, torch.tensor, state)
        groups = self.native.state_dict()["param_groups"]
        for group, stored in zip(groups, slots.pop("groups", ()), strict=False):
            group.update(stored)
        by_index = {int(index): values for index, values in slots.items()}
        self.native.load_state_dict({"state": by_index, "param_groups": groups})


class Adam:
    """PyTorch's fused Adam kernel, without its class.

    That takes over a second to import, and on a small network its checks outlast the step itself.
    """

    def __init__(self, parameters: Sequence[Tensor], epsilon: float, beta1: float = 0.9) -> None:
        self._parameters, self._epsilon, self._beta1 = parameters, epsilon, beta1
        self._slots = {
            index: {
                "step": each.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(each),
                "exp_avg_sq": torch.zeros_like(each),
            }
            for index, each in enumerate(parameters)
            if each.requires_grad
        }
        # A plain number would be wrapped in a tensor again for each parameter.
        self._one = parameters[0].new_ones((), dtype=torch.float32)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        used = [
            (
                self._parameters[index],
                _laid_out_as(self._parameters[index], gradient),
                *slots.values(),
            )
            for index, slots in self._slots.items()
            if (gradient := gradients[index]) is not None
        ]
        weights, present, steps, means, squares = map(list, zip(*used, strict=True))
        torch._foreach_add_(steps, self._one, alpha=1.0)
        torch._fused_adam_(
            weights,
            present,
            means,
            squares,
            [],
            steps,
            lr=lr,
            beta1=self._beta1,
            beta2=0.999,
            eps=self._epsilon,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )

    def get_state(self) -> StateDict:
        return {
            str(index): {name: to_numpy(tensor).copy() for name, tensor in slots.items()}
            for index, slots in self._slots.items()
        }

    def set_state(self, state: StateDict) -> None:
        for index, slots in self._slots.items():
            if stored := state.get(str(index)):
                for name, tensor in slots.items():
                    tensor.copy_(torch.tensor(stored[name]))


def _laid_out_as(parameter: Tensor, gradient: Tensor) -> Tensor:
    """A fused kernel walks through the numbers as they are stored, and ignores strides."""
    same = gradient.stride() == parameter.stride()
    return gradient if same else torch.empty_like(parameter).copy_(gradient)
