"""One step of a team's policy as an ONNX graph, for any number of agents.

Every export is checked against the policy in real episodes.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE, Worlds, random_instance
from kraal.models._ort import cpu_session
from kraal.pathfinding import progress, views
from kraal.pathfinding.networks import FORBIDDEN
from kraal.policies.export import convert, require_close

if TYPE_CHECKING:
    from kraal.pathfinding.policy import QPolicy

CHECKED_TEAMS, CHECKED_STEPS, CHECKED_SIDE = (1, 2, 33), 12, 12


class TeamStep(torch.nn.Module):
    """`QPolicy.act` on tensors, with each action's value too."""

    outputs = ("action", "q", "next_state")

    def __init__(self, policy: "QPolicy") -> None:
        super().__init__()
        self.network, self._view = policy.network, policy.view
        self._initial_state = policy.initial_state

    def blank_inputs(self, count: int) -> dict[str, np.ndarray]:
        return {
            "obs": np.zeros((count, *OBSERVATION_SHAPE), bool),
            "neighbours": np.zeros((count, views.HEARD), np.int64),
            "state": self._initial_state(count),
        }

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        obs, neighbours, state = inputs
        hidden, record = state[:, : -progress.COLUMNS], state[:, -progress.COLUMNS :]
        record = progress.after_observing(record, obs)
        bits, map_actions = self._view(obs, neighbours, record)
        q, hidden = self.network.step(bits.float(), neighbours, hidden)
        action = map_actions.gather(1, q.argmax(1, keepdim=True))[:, 0]
        q = (q[:, :, None] * (map_actions[:, :, None] == torch.arange(ACTIONS))).sum(1)
        return action, q, torch.cat([hidden, progress.after_acting(record, obs, action)], 1)


def to_onnx(policy: "QPolicy") -> tuple[bytes, float]:
    """Return a `QPolicy`'s graph, and the largest relative difference that its check found."""
    graph = convert(TeamStep(policy).eval())
    return graph, max(differences(graph, policy))


def differences(graph: bytes, policy: "QPolicy", steps: int = CHECKED_STEPS) -> Iterator[float]:
    """Play the graph's actions, and raise RunError where the policy would disagree."""
    session, rng = cpu_session(graph), np.random.default_rng(0)
    for agents in CHECKED_TEAMS:
        worlds, state = Worlds(1, rng), policy.initial_state(agents)
        worlds.load(0, random_instance(rng, CHECKED_SIDE, CHECKED_SIDE, agents, 0.1))
        for _ in range(steps):
            inputs = {"obs": worlds.observe(), "neighbours": worlds.neighbours(), "state": state}
            action, q, state = session.run(TeamStep.outputs, inputs)
            own = policy.forward(**inputs)
            map_actions, allowed = own.view.map_actions, own.q > FORBIDDEN / 2
            choices = (map_actions == action[:, None]).argmax(1)  # a near tie may tip either way
            chosen = own.q[np.arange(agents), choices]
            yield require_close("q", np.take_along_axis(q, map_actions, 1)[allowed], own.q[allowed])
            yield require_close("action", chosen, own.q.max(1))
            for found, expected in zip(state.T, own.act(choices)[1].T, strict=True):
                yield require_close("next_state", found, expected)
            if worlds.step(action).solved.any():
                break
