"""Small ReLU networks that run side by side, with their backward passes written out.

At this size autograd's bookkeeping, and an optimiser's loop over tensors, rival the arithmetic.
Here all parameters are one vector, so a step of Adam or of a target network is one operation.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

__all__ = ["Adam", "Layer", "StackedMlp"]


class Layer(NamedTuple):
    weight: Tensor  # [K, outputs, inputs]
    bias: Tensor  # [K, 1, outputs]


class StackedMlp:
    """K networks of the same `sizes`, inputs first, that share each matrix product.

    Call `forward`, then at most one of the gradients. Results live in buffers that the next call
    overwrites, because fresh memory of this size costs a page fault every 4 kB.
    """

    def __init__(
        self, sizes: Sequence[int], count: int, rows: int, rng: np.random.Generator, device: str
    ) -> None:
        self._sizes, self._count = sizes, count
        # Uniform within 1 / sqrt(inputs), as torch.nn.Linear starts.
        draws = [rng.uniform(-1, 1, count * o * (i + 1)) / i**0.5 for i, o in pairwise(sizes)]
        self.parameters = torch.tensor(np.concatenate(draws), dtype=torch.float32, device=device)
        self._gradient = torch.zeros_like(self.parameters)
        self.layers = self._as_layers(self.parameters)
        self._layer_gradients = self._as_layers(self._gradient)
        # The input of each layer, [K, B, size], and room for the gradient with respect to it.
        self._inputs = [self.parameters.new_empty(count, rows, size) for size in sizes[:-1]]
        self._carried = [torch.empty_like(each) for each in self._inputs]

    def _as_layers(self, vector: Tensor) -> list[Layer]:
        layers, count = [], self._count
        for inputs, outputs in pairwise(self._sizes):
            weight, vector = vector.tensor_split([count * outputs * inputs])
            bias, vector = vector.tensor_split([count * outputs])
            layers.append(Layer(weight.view(count, outputs, inputs), bias.view(count, 1, outputs)))
        return layers

    def forward(self, inputs: Tensor) -> Tensor:  # [B, sizes[0]] to [K, B, sizes[-1]]
        features = self._inputs[0].copy_(inputs)
        for (weight, bias), out in zip(self.layers[:-1], self._inputs[1:], strict=True):
            features = torch.baddbmm(bias, features, weight.mT, out=out).relu_()
        weight, bias = self.layers[-1]
        # Transposed, because BLAS is many times slower when a product has very few columns.
        return torch.bmm(weight, features.mT).mT + bias

    def parameter_gradient(self, gradient: Tensor) -> Tensor:
        """Turn a loss's gradient at the output, [K, B, sizes[-1]], into one like `parameters`."""
        for index in reversed(range(len(self.layers))):
            of_weight, of_bias = self._layer_gradients[index]
            inputs = self._inputs[index]
            torch.bmm(gradient.mT, inputs, out=of_weight)
            torch.sum(gradient, dim=1, keepdim=True, out=of_bias)
            if index:
                gradient = _back(gradient, self.layers[index].weight, inputs, self._carried[index])
        return self._gradient

    def input_gradient(
        self,
        chosen: Tensor,  # [B] which network counts in each row
        columns: slice,  # of the input
    ) -> Tensor:  # [B, columns]
        """Return the slope of the chosen network's single output. The others do no work."""
        slopes = torch.empty_like(self._inputs[0][0, :, columns])
        for network in range(self._count):
            (rows,) = (chosen == network).nonzero(as_tuple=True)
            gradient = slopes.new_ones(len(rows), 1)
            for index in reversed(range(1, len(self.layers))):
                inputs = self._inputs[index][network].index_select(0, rows)
                out = self._carried[index][0, : len(rows)]
                gradient = _back(gradient, self.layers[index].weight[network], inputs, out)
            slopes.index_copy_(0, rows, gradient @ self.layers[0].weight[network, :, columns])
        return slopes


def _back(
    gradient: Tensor,  # [..., B, outputs]
    weight: Tensor,  # [..., outputs, inputs]
    inputs: Tensor,  # [..., B, inputs], which came out of a ReLU
    out: Tensor,  # [..., B, inputs]
) -> Tensor:
    """Carry a gradient back through a layer and the ReLU before it."""
    multiply = torch.mul if weight.shape[-2] == 1 else torch.matmul  # the same, and faster
    multiply(gradient, weight, out=out)
    return torch.ops.aten.threshold_backward.grad_input(out, inputs, 0, grad_input=out)


class Adam:
    """PyTorch's fused Adam on one vector, given its gradient."""

    def __init__(self, parameters: Tensor, learning_rate: float) -> None:
        self._learning_rate = learning_rate
        self._state = {
            "parameters": parameters,
            "mean": torch.zeros_like(parameters),
            "square": torch.zeros_like(parameters),
            "steps": parameters.new_zeros(()),
        }

    def step(self, gradient: Tensor) -> None:
        parameters, mean, square, steps = ([each] for each in self._state.values())
        adam(
            *(parameters, [gradient], mean, square, [], steps),
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
            fused=True,
        )

    def get_state(self) -> dict[str, np.ndarray]:
        """Return copies of the parameters and of their moments."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self._state.items()}

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._state.items():
            tensor.copy_(torch.tensor(state[name]))
