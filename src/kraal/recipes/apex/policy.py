"""The network as a policy for path finding, with NumPy on both sides."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.learning._torch_weights import load_weights
from kraal.learning.team_networks import ConvNetwork, DenseNetwork
from kraal.recipes.apex import logbook, views
from kraal.recipes.apex.views import HEARD


def make_network(config: Mapping[str, Any]) -> torch.nn.Module:
    sizes = ACTIONS, config["hidden_size"], config["state_size"], HEARD
    if config["network"] == "conv":
        return ConvNetwork(OBSERVATION_SHAPE, *sizes)
    return DenseNetwork(views.TURNED_INPUTS, *sizes)


def input_count(config: Mapping[str, Any]) -> int:
    return views.PLAIN_INPUTS if config["network"] == "conv" else views.TURNED_INPUTS


class Appraisal(NamedTuple):
    """One step's values, before an action is chosen."""

    obs: np.ndarray
    view: views.View
    q: np.ndarray  # [A, 5], for the network's own numbering of the actions
    memory: np.ndarray  # [A, state_size], the GRU's next state
    log: np.ndarray  # [A, logbook.COLUMNS]

    def take(self, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn a column of `q` for each agent into the environment's actions and the next state."""
        actions = self.view.map_actions[np.arange(len(choices)), choices]
        return actions, np.hstack([self.memory, logbook.after_acting(self.log, self.obs, actions)])


class QPolicy:
    """Takes the action of highest value. A state is the GRU's, followed by a logbook."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.network = make_network(config).requires_grad_(False)
        self._view = views.plain_view if config["network"] == "conv" else views.turned_view
        self._state_size: int = config["state_size"] + logbook.COLUMNS

    def initial_state(self, agents: int) -> np.ndarray:
        return np.zeros((agents, self._state_size), np.float32)

    def appraise(
        self,
        obs: np.ndarray,  # [A, 6, 9, 9]
        neighbours: np.ndarray,  # [A, 3], as from `Worlds.neighbours`
        state: np.ndarray,  # [A, S]
    ) -> Appraisal:
        agents = len(obs)
        shapes = [(agents, *OBSERVATION_SHAPE), (agents, HEARD), (agents, self._state_size)]
        if not agents or [obs.shape, neighbours.shape, state.shape] != shapes:
            raise ValueError(
                f"obs, neighbours and state have shapes {obs.shape}, {neighbours.shape} and "
                f"{state.shape}. For one or more agents, pass Worlds.observe(), "
                "Worlds.neighbours(), and the state from initial_state or the last step."
            )
        obs = obs.astype(bool, copy=False)
        log = logbook.after_looking(state[:, -logbook.COLUMNS :], obs)
        view = self._view(obs, neighbours, log)
        with torch.inference_mode():
            q, memory = self.network(
                torch.from_numpy(view.inputs.astype(np.float32)),
                torch.tensor(neighbours, dtype=torch.int64),
                [agents],
                torch.tensor(state[:, : -logbook.COLUMNS], dtype=torch.float32),
            )
        return Appraisal(obs, view, q.numpy(), memory.numpy(), log)

    def act(
        self, obs: np.ndarray, neighbours: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions [A] and the state for the next step."""
        appraisal = self.appraise(obs, neighbours, state)
        return appraisal.take(appraisal.q.argmax(axis=1))


def build_policy(config: Mapping[str, Any], weights: Mapping[str, np.ndarray]) -> QPolicy:
    """Return the greedy policy of a run, from its settings and the arrays of its policy file."""
    policy = QPolicy(config)
    load_weights(policy.network, weights)
    return policy
