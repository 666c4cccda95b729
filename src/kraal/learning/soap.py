"""SOAP: Adam in the eigenbasis of the gradients' covariance (Vyas et al. 2024).

Adam scales each weight's step by itself, so correlated inputs, such as stacked frames, slow it
down. SOAP decorrelates each axis of a layer first. It serves any framework.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

__all__ = ["Soap"]

Tensor = Any  # of the backend in use

BETAS = (0.9, 0.999)
COVARIANCE_DECAY, COVARIANCE_INTERVAL = 0.98, 2
BASIS_INTERVAL = 20
LONGEST_AXIS, SPLIT_AXIS = 256, 32


def axes_of(shape: Sequence[int]) -> list[int]:
    """View weights as [outputs, inputs], with long axes split so that each is cheap to rotate.

    A dense layer over 32-channel maps thus becomes [outputs, positions, channels].
    """

    def split(size: int) -> list[int]:
        inner = max(k for k in range(1, SPLIT_AXIS + 1) if size % k == 0)
        return [size] if size <= LONGEST_AXIS or inner == 1 else [*split(size // inner), inner]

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


class _Slots:
    """One parameter's state. Biases, and axes too long to rotate, get plain Adam."""

    def __init__(self, shape: Sequence[int], backend: Any, model: Any) -> None:
        self._eigenvectors = backend.eigenvectors
        self.shape = axes_of(shape) if len(shape) > 1 else [math.prod(shape)]
        self._rotated = [len(shape) > 1 and 1 < size <= LONGEST_AXIS for size in self.shape]
        # "mean" and "square" are Adam's averages, kept in the rotated coordinates.
        arrays = {name: np.zeros(self.shape) for name in ("mean", "square")}
        for axis in np.flatnonzero(self._rotated):
            arrays[f"covariance{axis}"] = np.zeros((self.shape[axis],) * 2)
            arrays[f"basis{axis}"] = np.eye(self.shape[axis])
        self.state = {k: backend.to_tensor(v.astype(np.float32), model) for k, v in arrays.items()}

    def step(self, gradient: Tensor, count: int, epsilon: float) -> Tensor:
        """Return the direction of step number `count`, which starts at 1."""
        state, (first, second) = self.state, BETAS
        gradient = gradient.reshape(self.shape)
        if (count - 1) % COVARIANCE_INTERVAL == 0:
            self._track_covariances(gradient)
        if (count - 1) % BASIS_INTERVAL == 0:
            self._change_bases()
        bases = self._bases()
        rotated = rotate(gradient, bases)
        state["mean"].lerp_(rotated, 1 - first)
        state["square"].lerp_(rotated * rotated, 1 - second)
        correction = math.sqrt(1 - second**count)
        direction = state["mean"] / (state["square"].sqrt() + epsilon * correction)
        back = [None if basis is None else basis.T for basis in bases]
        return rotate(direction, back) * (correction / (1 - first**count))

    def _bases(self) -> list[Tensor | None]:
        return [self.state.get(f"basis{axis}") for axis in range(len(self.shape))]

    def _track_covariances(self, gradient: Tensor) -> None:
        for axis, size in enumerate(self.shape):
            gradient = gradient.reshape([size, -1])
            if self._rotated[axis]:
                self.state[f"covariance{axis}"].lerp_(gradient @ gradient.T, 1 - COVARIANCE_DECAY)
            gradient = gradient.T

    def _change_bases(self) -> None:
        """Carry the averages over: the mean exactly, the squares as if uncorrelated."""
        state = self.state
        changes: list[Tensor | None] = [None] * len(self.shape)
        for axis in np.flatnonzero(self._rotated):
            try:
                basis = self._eigenvectors(state[f"covariance{axis}"])
            except RuntimeError:  # the solver can fail on a degenerate matrix; any basis will do
                continue
            changes[axis], state[f"basis{axis}"] = state[f"basis{axis}"].T @ basis, basis
        state["mean"] = rotate(state["mean"], changes)
        state["square"] = rotate(state["square"], [c if c is None else c * c for c in changes])


class Soap:
    """The same methods as a backend's `Optimiser`."""

    def __init__(self, model: Any, backend: Any, epsilon: float, max_grad_norm: float) -> None:
        self._model, self._backend = model, backend
        self._epsilon, self._max_grad_norm = epsilon, max_grad_norm
        self._parameters = list(model.parameters())
        self._slots = [_Slots(list(p.shape), backend, model) for p in self._parameters]
        self._count = 0

    def minimise(self, loss: Tensor, learning_rate: float) -> None:
        """Take one step, or raise FloatingPointError and leave the weights as they are."""
        self._backend.clipped_gradients(loss, self._parameters, self._max_grad_norm)
        self._count += 1
        with self._backend.no_grad():
            for parameter, slots in zip(self._parameters, self._slots, strict=True):
                if parameter.grad is not None:
                    direction = slots.step(parameter.grad, self._count, self._epsilon)
                    parameter.subtract_(direction.reshape(parameter.shape) * learning_rate)

    def get_state(self) -> dict[str, Any]:
        numpy = self._backend.to_numpy
        slots = [{k: numpy(v).copy() for k, v in each.state.items()} for each in self._slots]
        return {"count": self._count, "slots": slots}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._count = state["count"]
        for slots, arrays in zip(self._slots, state["slots"], strict=True):
            slots.state = {
                name: self._backend.to_tensor(np.array(array), self._model)
                for name, array in arrays.items()
            }

    state_dict, load_state_dict = get_state, set_state  # as on a framework's own optimiser
