"""SOAP: Adam in the eigenbasis of the gradients' covariance (Vyas et al. 2024).

Adam scales each weight's step by itself, so correlated inputs, such as stacked frames, slow it
down. SOAP decorrelates each axis of a layer first. It serves both frameworks.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kraal._types import StateDict
from kraal.ops import ops_of

if TYPE_CHECKING:
    from torch import Tensor

BETA1 = 0.9
COVARIANCE_DECAY, COVARIANCE_INTERVAL = 0.98, 2
BASIS_INTERVAL = 20
LONGEST_AXIS, SPLIT_AXIS = 256, 32


def axes_of(shape: Sequence[int]) -> list[int]:
    """View weights as [outputs, inputs], with long axes split so that each is cheap to rotate.

    A dense layer over 32-channel maps thus becomes [outputs, positions, channels].
    Weights of three axes, such as those of several critics, keep them.
    """

    def split(size: int) -> list[int]:
        inner = max(k for k in range(1, SPLIT_AXIS + 1) if size % k == 0)
        return [size] if size <= LONGEST_AXIS or inner == 1 else [*split(size // inner), inner]

    if len(shape) == 3:
        return [size for axis in shape for size in split(axis)]
    return [*split(shape[0]), *split(math.prod(shape[1:]))]


def rotate(
    tensor: Tensor,  # [n0, n1, ...]
    matrices: Sequence[Tensor | None],  # [n0, n0], [n1, n1], ...; None leaves an axis as it is
) -> Tensor:  # [n0, n1, ...]
    """Multiply each axis by its matrix. Every product moves the leading axis to the back."""
    shape = list(tensor.shape)
    for size, matrix in zip(shape, matrices, strict=True):
        tensor = tensor.reshape([size, -1]).T
        if matrix is not None:
            tensor = tensor @ matrix
    return tensor.reshape(shape)


class _Rotation:
    """One parameter's covariances and bases. Biases, and axes too long to rotate, have none."""

    def __init__(self, parameter: Tensor, axes: Sequence[int] = ()) -> None:
        shape, self._ops = list(parameter.shape), ops_of(parameter)
        self.shape = list(axes) or (axes_of(shape) if len(shape) > 1 else [math.prod(shape)])
        sizes = enumerate(self.shape if len(shape) > 1 else ())
        self._axes = [axis for axis, size in sizes if 1 < size <= LONGEST_AXIS]
        arrays = {f"covariance{axis}": np.zeros((self.shape[axis],) * 2) for axis in self._axes}
        arrays |= {f"basis{axis}": np.eye(self.shape[axis]) for axis in self._axes}
        self.state = {
            k: self._ops.to_tensor(v.astype(np.float32), parameter) for k, v in arrays.items()
        }

    @property
    def there(self) -> list[Tensor | None]:
        return [self.state.get(f"basis{axis}") for axis in range(len(self.shape))]

    @property
    def back(self) -> list[Tensor | None]:
        return [None if basis is None else basis.T for basis in self.there]

    def apply(self, tensor: Tensor, matrices: Sequence[Tensor | None]) -> Tensor:  # to [size]
        return (rotate(tensor.reshape(self.shape), matrices) if self._axes else tensor).flatten()

    def track(self, gradient: Tensor) -> None:
        for axis, size in enumerate(self.shape if self._axes else ()):
            gradient = gradient.reshape([size, -1])
            if axis in self._axes:
                self.state[f"covariance{axis}"].lerp_(gradient @ gradient.T, 1 - COVARIANCE_DECAY)
            gradient = gradient.T

    def renew(self) -> list[Tensor | None]:
        """Take new bases, and return the matrices that lead to them from the old."""
        state = self.state
        changes: list[Tensor | None] = [None] * len(self.shape)
        for axis in self._axes:
            basis = self._ops.eigenvectors(state[f"covariance{axis}"])
            if basis is None:  # any basis will do, so the old one stays
                continue
            changes[axis] = state[f"basis{axis}"].T @ basis
            state[f"basis{axis}"][:] = basis
        return changes


class Plan(NamedTuple):
    """All that one step takes from the count of steps."""

    rate: float
    epsilon: float
    track: bool  # add to the covariances
    first: bool  # there are no bases yet


class Soap:
    """An update rule. Adam's averages are kept in the rotated coordinates, as one vector.

    Its tensors change only in place, so that a graph can repeat `apply`.
    """

    def __init__(self, parameters: Sequence[Tensor], epsilon: float, beta2: float = 0.999) -> None:
        self._parameters, self._ops = parameters, ops_of(parameters[0])
        self._epsilon, self._betas = epsilon, (BETA1, beta2)
        self._rotations = [_Rotation(each) for each in parameters]
        self._sizes = [math.prod(each.shape) for each in self._rotations]
        self._mean = self._tensor(np.zeros(sum(self._sizes), np.float32))
        self._square = self._mean.clone()
        self._count = 0

    def _tensor(self, array: np.ndarray) -> Tensor:
        return self._ops.to_tensor(np.array(array), self._parameters[0])

    def step(self, gradients: Sequence[Tensor | None], lr: float) -> None:
        self.apply(gradients, self.plan(lr))

    def plan(self, lr: float) -> Plan:
        """Count a step, which `apply` then takes. New bases come here, where no graph records."""
        (first, second), earlier = self._betas, self._count
        if earlier and earlier % BASIS_INTERVAL == 0:
            self._change_bases()
        self._count += 1
        correction = math.sqrt(1 - second**self._count)
        return Plan(
            rate=lr * correction / (1 - first**self._count),
            epsilon=self._epsilon * correction,
            track=earlier % COVARIANCE_INTERVAL == 0,
            first=earlier == 0,
        )

    def apply(self, gradients: Sequence[Tensor | None], plan: Plan) -> None:
        pairs = list(zip(self._parameters, gradients, strict=True))
        filled = [each * 0 if gradient is None else gradient for each, gradient in pairs]
        steps = self._adam_step(filled, plan).split(self._sizes)
        for (each, gradient), rotation, step in zip(pairs, self._rotations, steps, strict=True):
            if gradient is not None:
                each.subtract_(rotation.apply(step, rotation.back).reshape(each.shape))

    def _adam_step(self, gradients: Sequence[Tensor], plan: Plan) -> Tensor:
        pairs, (first, second) = list(zip(self._rotations, gradients, strict=True)), self._betas
        if plan.track:
            for rotation, gradient in pairs:
                rotation.track(gradient)
        if plan.first:
            self._change_bases()
        rotated = self._ops.concat([each.apply(g, each.there) for each, g in pairs])
        self._mean.lerp_(rotated, 1 - first)
        self._square.lerp_(rotated * rotated, 1 - second)
        return plan.rate * self._mean / (self._square.sqrt() + plan.epsilon)

    def _change_bases(self) -> None:
        """Carry the averages over: the mean exactly, the squares as if uncorrelated."""
        means, squares = [], []
        for rotation, mean, square in self._slots():
            changes = rotation.renew()
            means.append(rotation.apply(mean, changes))
            squares.append(rotation.apply(square, [c if c is None else c * c for c in changes]))
        self._mean[:], self._square[:] = map(self._ops.concat, (means, squares))

    def _slots(self) -> Iterator[tuple[_Rotation, Tensor, Tensor]]:
        averages = (each.split(self._sizes) for each in (self._mean, self._square))
        yield from zip(self._rotations, *averages, strict=True)

    def get_state(self) -> StateDict:
        slots = [
            {"mean": mean.reshape(each.shape), "square": square.reshape(each.shape)} | each.state
            for each, mean, square in self._slots()
        ]
        arrays = [{k: self._ops.to_numpy(v).copy() for k, v in each.items()} for each in slots]
        return {"count": self._count, "slots": arrays}

    def set_state(self, state: StateDict) -> None:
        self._count = state["count"]
        self._mean[:], self._square[:] = (
            self._tensor(np.concatenate([each[name].ravel() for each in state["slots"]]))
            for name in ("mean", "square")
        )
        for index, arrays in enumerate(state["slots"]):
            if list(axes := arrays["mean"].shape) != self._rotations[index].shape:
                self._rotations[index] = _Rotation(
                    self._parameters[index], axes
                )  # a run keeps its own
            for name, tensor in self._rotations[index].state.items():
                tensor[:] = self._tensor(arrays[name])
