"""The network as a policy for path finding, with NumPy on both sides."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE
from kraal.models.weights import load_weights
from kraal.pathfinding import progress, views
from kraal.pathfinding.networks import ConvNetwork, DenseNetwork, QNetwork
from kraal.pathfinding.settings import ApexSettings
from kraal.policies.output import writing


def make_network(settings: ApexSettings) -> QNetwork:
    sizes = ACTIONS, settings.hidden_size, settings.state_size, views.HEARD
    if settings.network == "conv":
        return ConvNetwork(OBSERVATION_SHAPE, *sizes)
    return DenseNetwork(views.TURNED_INPUTS, *sizes)


def input_count(settings: ApexSettings) -> int:
    return views.PLAIN_INPUTS if settings.network == "conv" else views.TURNED_INPUTS


class PolicyOutput(NamedTuple):
    """One step's values, before an action is chosen."""

    obs: np.ndarray
    view: views.View[np.ndarray]
    q: np.ndarray  # [A, 5], for the network's own numbering of the actions
    hidden: np.ndarray  # [A, state_size], the GRU's next state
    record: np.ndarray  # [A, progress.COLUMNS]

    def act(self, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn a column of `q` for each agent into the environment's actions and the next state."""
        actions = self.view.map_actions[np.arange(len(choices)), choices]
        record = progress.after_acting(self.record, self.obs, actions)
        return actions, np.hstack([self.hidden, record])


class QPolicy:
    """Takes the action of highest value. A state is the GRU's, followed by the progress record."""

    def __init__(self, settings: ApexSettings) -> None:
        self.network = make_network(settings).requires_grad_(False)
        self.view = views.plain_view if settings.network == "conv" else views.turned_view
        self._width: int = settings.state_size + progress.COLUMNS

    def initial_state(self, agents: int) -> np.ndarray:
        return np.zeros((agents, self._width), np.float32)

    def forward(
        self,
        obs: np.ndarray,  # [A, 6, 9, 9]
        neighbours: np.ndarray,  # [A, 3], as from `Worlds.neighbours`
        state: np.ndarray,  # [A, S]
    ) -> PolicyOutput:
        agents = len(obs)
        shapes = [(agents, *OBSERVATION_SHAPE), (agents, views.HEARD), (agents, self._width)]
        if not agents or [obs.shape, neighbours.shape, state.shape] != shapes:
            raise ValueError(
                f"obs, neighbours and state have shapes {obs.shape}, {neighbours.shape} and "
                f"{state.shape}. For one or more agents, pass Worlds.observe(), "
                "Worlds.neighbours(), and the state from initial_state or the last step."
            )
        obs = obs.astype(bool, copy=False)
        record = progress.after_observing(state[:, -progress.COLUMNS :], obs)
        view = self.view(obs, neighbours, record)
        with torch.inference_mode():
            q, hidden = self.network(
                torch.from_numpy(view.inputs.astype(np.float32)),
                torch.tensor(neighbours, dtype=torch.int64),
                [agents],
                torch.tensor(state[:, : -progress.COLUMNS], dtype=torch.float32),
            )
        return PolicyOutput(obs, view, q.numpy(), hidden.numpy(), record)

    def act(
        self, obs: np.ndarray, neighbours: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the actions [A] and the state for the next step."""
        output = self.forward(obs, neighbours, state)
        return output.act(output.q.argmax(axis=1))

    def export(self, path: str | PathLike[str], *, named: bool = False) -> float:
        """Write `act` to an `.onnx` file, and return the largest difference that a check found.

        Its inputs are those of `act`, by name, so `named` changes nothing.
        """
        from kraal.pathfinding.export import to_onnx  # it imports ONNX Runtime

        with writing(Path(path).expanduser(), [".onnx"]) as partial:
            graph, difference = to_onnx(self)
            partial.write_bytes(graph)
        return difference


def build_policy(config: Mapping[str, object], weights: Mapping[str, np.ndarray]) -> QPolicy:
    """Return the greedy policy of a run, from its settings and the arrays of its policy file."""
    shape = {key: config[key] for key in ("network", "hidden_size", "state_size")}
    policy = QPolicy(ApexSettings.model_validate(shape))
    load_weights(policy.network, weights)
    return policy
