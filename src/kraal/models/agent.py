"""A network as an `Agent`: arrays in, and drawn actions out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kraal._types import Weights
from kraal.models.distributions import head_of
from kraal.ops import ops_of

if TYPE_CHECKING:
    from torch import Tensor

    from kraal.models.onnx_policy import OnnxPolicy


class NetworkAgent:
    """Draws actions from any model that has `policy(obs)`, on PyTorch or on Paddle.

    Its extras are the `behaviour_logits`, which are the outputs that the actions were drawn from.

    Args:
        network: It may change between calls. With `onnx`, call `refresh` when it has.
        onnx: Act on ONNX Runtime, if the network is of a kind that can.
        with_values: Also give the `values` of an `ActorCritic`.
    """

    def __init__(self, network: Any, onnx: bool = False, with_values: bool = False) -> None:
        self.network, self._with_values = network, with_values
        self._ops, self._head = ops_of(network), head_of(network)
        self._like = next(iter(network.parameters()))
        self._memory = network.memory if hasattr(network, "policy_step") else None
        one_input = len(getattr(getattr(network, "spaces", None), "parts", ())) < 2
        wide = any("float64" in str(each.dtype) for each in network.buffers())
        continuous = getattr(self._head, "continuous_dim", 1) > 0
        plain = self._ops.NAME == "torch" and self._memory is None and one_input and not continuous
        self._wants_onnx = onnx and plain and not wide and getattr(network, "hide", None) is None
        self._onnx: OnnxPolicy | None = None

    def refresh(self) -> None:
        """Take up the network's present weights."""
        if self._onnx is not None:
            self._onnx.refresh()

    def initial_state(self, rows: int) -> np.ndarray:
        return np.zeros((rows, 0 if self._memory is None else self._memory.size), np.float32)

    def act(
        self, obs: np.ndarray, state: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        to_numpy, extras = self._ops.to_numpy, {}
        with self._ops.no_grad():
            if self._with_values:
                past = None if self._memory is None else self._tensor(state)
                outputs, values, _, core_state = self.network(self._tensor(obs), past)
                extras["values"] = to_numpy(values)
            elif self._memory is not None:
                outputs, core_state = self.network.policy_step(*map(self._tensor, (obs, state)))
            else:
                outputs, core_state = self._outputs(obs), None
            actions = self._head.distribution(outputs).sample(rng)
        extras["behaviour_logits"] = to_numpy(outputs)
        return to_numpy(actions), extras, state if core_state is None else to_numpy(core_state)

    def observe(
        self, state: np.ndarray, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        if self._memory is None:
            return state
        going_on = self._memory.next_state(*map(self._tensor, (state, actions, rewards)))
        return np.where(dones[:, None], 0, self._ops.to_numpy(going_on))

    def _outputs(self, obs: np.ndarray) -> Tensor:
        if not self._wants_onnx:
            return self.network.policy(self._tensor(obs))
        if self._onnx is None:
            from kraal.models.onnx_policy import OnnxPolicy  # it imports ONNX Runtime

            self._onnx = OnnxPolicy(self.network, obs)
        return self._tensor(self._onnx(obs))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return self._ops.to_tensor(array, self._like)


class NetworkCopy(NetworkAgent):
    """An agent on a PyTorch network of its own, which takes the learner's weights now and then."""

    def set_weights(self, weights: Weights) -> None:
        from kraal.models.weights import load_weights  # Paddle's actors do without PyTorch

        load_weights(self.network, weights)
        self.refresh()
