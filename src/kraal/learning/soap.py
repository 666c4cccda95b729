"""SOAP: Adam in the eigenbasis of the gradients' covariance (Vyas et al. 2024).

Adam scales each weight's step by itself, so correlated inputs, such as stacked frames, slow it
down. SOAP decorrelates each axis of a layer first. It serves any framework.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

__all__ = ["Soap"]

Tensor = Any  # of the backend in use

BETA1 = 0.9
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


class _Rotation:
    """One parameter's covariances and bases. Biases, and axes too long to rotate, have none."""

    def __init__(self, shape: Sequence[int], backend: Any, model: Any) -> None:
        self._eigenvectors = backend.eigenvectors
        self.shape = axes_of(shape) if len(shape) > 1 else [math.prod(shape)]
        sizes = enumerate(self.shape if len(shape) > 1 else ())
        self._axes = [axis for axis, size in sizes if 1 < size <= LONGEST_AXIS]
        arrays = {f"covariance{axis}": np.zeros((self.shape[axis],) * 2) for axis in self._axes}
        arrays |= {f"basis{axis}": np.eye(self.shape[axis]) for axis in self._axes}
        self.set_state(
            {k: backend.to_tensor(v.astype(np.float32), model) for k, v in arrays.items()}
        )

    def set_state(self, state: dict[str, Tensor]) -> None:
        self.state = state
        self.there = [state.get(f"basis{axis}") for axis in range(len(self.shape))]
        self.back = [None if basis is None else basis.T for basis in self.there]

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
            try:
                basis = self._eigenvectors(state[f"covariance{axis}"])
            except RuntimeError:  # the solver can fail on a degenerate matrix; any basis will do
                continue
            changes[axis], state[f"basis{axis}"] = state[f"basis{axis}"].T @ basis, basis
        self.set_state(state)
        return changes


class Soap:
    """The same methods as a backend's `Optimiser`.

    Adam's averages are kept in the rotated coordinates, as one vector for all parameters.
    """

    def __init__(
        self, model: Any, backend: Any, epsilon: float, max_grad_norm: float, beta2: float = 0.999
    ) -> None:
        self._model, self._backend, self._betas = model, backend, (BETA1, beta2)
        self._epsilon, self._max_grad_norm = epsilon, max_grad_norm
        self._parameters = list(model.parameters())
        self._rotations = [_Rotation(list(p.shape), backend, model) for p in self._parameters]
        self._sizes = [math.prod(each.shape) for each in self._rotations]
        self._mean, self._square = (
            backend.to_tensor(np.zeros(sum(self._sizes), np.float32), model) for _ in range(2)
        )
        self._count = 0

    def minimise(self, loss: Tensor, learning_rate: float, check: bool = True) -> Tensor:
        """Take one step on `clipped_gradients`. If that raises, the weights stay as they are."""
        norm = self._backend.clipped_gradients(loss, self._parameters, self._max_grad_norm, check)
        with self._backend.no_grad():
            gradients = [p * 0 if p.grad is None else p.grad for p in self._parameters]
            steps = self._adam_step(gradients, learning_rate).split(self._sizes)
            for each, rotation, step in zip(self._parameters, self._rotations, steps, strict=True):
                if each.grad is not None:
                    each.subtract_(rotation.apply(step, rotation.back).reshape(each.shape))
        return norm

    def _adam_step(self, gradients: Sequence[Tensor], learning_rate: float) -> Tensor:
        pairs, (first, second) = list(zip(self._rotations, gradients, strict=True)), self._betas
        if self._count % COVARIANCE_INTERVAL == 0:
            for rotation, gradient in pairs:
                rotation.track(gradient)
        if self._count % BASIS_INTERVAL == 0:
            self._change_bases()
        self._count += 1
        rotated = self._backend.concatenate([each.apply(g, each.there) for each, g in pairs])
        self._mean.lerp_(rotated, 1 - first)
        self._square.lerp_(rotated * rotated, 1 - second)
        correction = math.sqrt(1 - second**self._count)
        rate = learning_rate * correction / (1 - first**self._count)
        return rate * self._mean / (self._square.sqrt() + self._epsilon * correction)

    def _change_bases(self) -> None:
        """Carry the averages over: the mean exactly, the squares as if uncorrelated."""
        means, squares = [], []
        for rotation, mean, square in self._slots():
            changes = rotation.renew()
            means.append(rotation.apply(mean, changes))
            squares.append(rotation.apply(square, [c if c is None else c * c for c in changes]))
        self._mean, self._square = map(self._backend.concatenate, (means, squares))

    def _slots(self) -> Iterator[tuple[_Rotation, Tensor, Tensor]]:
        averages = (each.split(self._sizes) for each in (self._mean, self._square))
        yield from zip(self._rotations, *averages, strict=True)

    def get_state(self) -> dict[str, Any]:
        slots = [
            {"mean": mean.reshape(each.shape), "square": square.reshape(each.shape)} | each.state
            for each, mean, square in self._slots()
        ]
        arrays = [{k: self._backend.to_numpy(v).copy() for k, v in each.items()} for each in slots]
        return {"count": self._count, "slots": arrays}

    def set_state(self, state: Mapping[str, Any]) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return self._backend.to_tensor(np.array(array), self._model)

        self._count = state["count"]
        self._mean, self._square = (
            tensor(np.concatenate([each[name].ravel() for each in state["slots"]]))
            for name in ("mean", "square")
        )
        for rotation, arrays in zip(self._rotations, state["slots"], strict=True):
            rotation.set_state({name: tensor(arrays[name]) for name in rotation.state})

    state_dict, load_state_dict = get_state, set_state  # as on a framework's own optimiser
