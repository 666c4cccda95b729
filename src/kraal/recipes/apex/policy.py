"""The network as a policy for path finding, with NumPy on both sides."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.learning.team_networks import ConvNetwork, DenseNetwork
from kraal.recipes.apex import views
from kraal.recipes.apex.views import HEARD


def make_network(config: Mapping[str, Any]) -> torch.nn.Module:
    sizes = ACTIONS, config["hidden_size"], config["state_size"], HEARD
    if config["network"] == "conv":
        return ConvNetwork(OBSERVATION_SHAPE, *sizes)
    return DenseNetwork(views.TURNED_INPUTS, *sizes)


def input_count(config: Mapping[str, Any]) -> int:
    return views.PLAIN_INPUTS if config["network"] == "conv" else views.TURNED_INPUTS


def load_weights(network: torch.nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


class QPolicy:
    """Takes the action of highest value. A state is the GRU's, followed by the last action."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.network = make_network(config).requires_grad_(False)
        self._view = views.plain_view if config["network"] == "conv" else views.turned_view
        self._state_size: int = config["state_size"]

    def initial_state(self, agents: int) -> np.ndarray:
        return np.zeros((agents, self._state_size + 1), np.float32)

    def evaluate(
        self,
        obs: np.ndarray,  # [A, 6, 9, 9]
        neighbours: np.ndarray,  # [A, 3], as from `Worlds.neighbours`
        state: np.ndarray,  # [A, S]
    ) -> tuple[views.View, np.ndarray, np.ndarray]:
        """Return what the network read, its Q-values [A, 5], and the GRU's next state."""
        agents = len(obs)
        shapes = [(agents, *OBSERVATION_SHAPE), (agents, HEARD), (agents, self._state_size + 1)]
        if not agents or [obs.shape, neighbours.shape, state.shape] != shapes:
            raise ValueError(
                f"obs, neighbours and state have shapes {obs.shape}, {neighbours.shape} and "
                f"{state.shape}. For one or more agents, pass Worlds.observe(), "
                "Worlds.neighbours(), and the state from initial_state or the last step."
            )
        view = self._view(obs.astype(bool, copy=False), neighbours, state[:, -1].astype(np.int64))
        with torch.inference_mode():
            q, memory = self.network(
                torch.from_numpy(view.inputs.view(np.uint8)).float(),
                torch.tensor(neighbours, dtype=torch.int64),
                [agents],
                torch.tensor(state[:, :-1], dtype=torch.float32),
            )
        return view, q.numpy(), memory.numpy()

    def act(
        self, obs: np.ndarray, neighbours: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions [A] and the state for the next step."""
        view, q, memory = self.evaluate(obs, neighbours, state)
        return commit(view, q.argmax(axis=1), memory)


def commit(
    view: views.View, choices: np.ndarray, memory: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn choices among the network's outputs into the environment's actions and a next state."""
    actions = view.map_actions[np.arange(len(choices)), choices]
    return actions, np.hstack([memory, actions[:, None]], dtype=np.float32)


def build_policy(config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> QPolicy:
    """Return the greedy policy of a run, from its settings and the arrays of its policy file."""
    policy = QPolicy(config)
    load_weights(policy.network, weights)
    return policy
