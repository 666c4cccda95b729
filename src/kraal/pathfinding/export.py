"""One step of a team's policy as an ONNX graph, for any number of agents.

`progress` and `views` work in NumPy, which is the faster for workers and cannot be traced. Their
steps are restated here on tensors, and every export is checked against them in real episodes.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, as_tensor

from kraal.envs.pathfinding import ACTIONS, OBSERVATION_SHAPE, Worlds, random_instance
from kraal.models._ort import cpu_session
from kraal.pathfinding import progress, views
from kraal.pathfinding.networks import FORBIDDEN, DenseNetwork
from kraal.policies.export import convert, require_close

if TYPE_CHECKING:
    from kraal.pathfinding.policy import QPolicy

CHECKED_TEAMS, CHECKED_STEPS, CHECKED_SIDE = (1, 2, 33), 12, 12


def _first(flags: Tensor) -> Tensor:  # [A, N] bool -> [A], 0 if none is set
    return flags.float().argmax(1)


def _after_observing(record: Tensor, obs: Tensor) -> Tensor:
    action, _, behind, stalled_for, gain, last_sum = record.unbind(1)
    view_sum = obs[:, 1:].flatten(1).float() @ as_tensor(progress.CHECKSUM)
    crowded = obs[:, 0, progress.NEARBY, progress.NEARBY].flatten(1).any(1)
    cancelled = (action != 0) & (view_sum == last_sum) & crowded
    behind = behind - gain * ~cancelled
    away = obs[:, 2:, progress.MIDDLE, progress.MIDDLE].any(1)
    stalled = (behind >= 0) & away & (last_sum != 0)
    columns = cancelled.float(), behind * stalled, (stalled_for + 1) * stalled
    return torch.stack([action, *columns, gain, view_sum], 1)


def _after_acting(record: Tensor, obs: Tensor, actions: Tensor) -> Tensor:
    _, *kept, _, view_sum = record.unbind(1)
    nearer = obs[:, 1:, progress.MIDDLE, progress.MIDDLE].float().gather(1, actions[:, None])[:, 0]
    return torch.stack([actions.float(), *kept, (2 * nearer - 1) * (actions != 0), view_sum], 1)


def _as_bits(record: Tensor) -> Tensor:
    _, cancelled, behind, stalled, _, _ = record.split(1, 1)
    marks = behind >= as_tensor(progress.BEHIND_MARKS), stalled >= as_tensor(progress.STALLED_MARKS)
    return torch.cat([cancelled != 0, *marks, stalled // as_tensor(progress.CLOCK) % 2 == 1], 1)


def _places(others: Tensor) -> Tensor:
    order = as_tensor(views.NEAREST_FIRST)
    counts = others[:, order].long().cumsum(1)
    return order[torch.stack([_first(counts == slot) for slot in range(views.HEARD)], 1)]


def _routes(heuristic: Tensor) -> Tensor:
    cells = torch.arange(views.AREA + 1)
    arrivals = as_tensor(views.cell(views.CELLS + views.STEPS[1:, None])).flatten()  # [4 * 81]
    moves = ((arrivals[:, None] == cells) & (cells < views.AREA)).float()
    reached = (cells == views.CENTRE)[None]
    for _ in range(views.ROUTE_STEPS):
        leaving = (heuristic & reached[:, None, :-1]).flatten(1)
        reached = reached | (leaving.float() @ moves > 0)
    return reached


def _turned_view(obs: Tensor, neighbours: Tensor, record: Tensor) -> tuple[Tensor, Tensor]:
    planes, present = obs.flatten(2), neighbours[:, :, None] >= 0
    heard, heuristic = neighbours.clamp(min=0), planes[:, views.HEURISTIC :]
    places = _places(planes[:, views.OTHERS])
    routes = _routes(heuristic)[heard].gather(2, as_tensor(views.SEEN_FROM)[places]) & present
    marks = (places[:, 1:, None] == torch.arange(views.AREA)) & present[:, 1:]

    nearer, by_facing = heuristic[:, :, views.CENTRE], as_tensor(views.MAP_ACTION)
    wishes = torch.cat([~nearer.any(1, keepdim=True), nearer], 1)
    free = ~planes[:, views.WALLS][:, as_tensor(views.cell(views.STEPS))]
    ups, rights = by_facing[:, views.UP], by_facing[:, views.RIGHT]
    fit = 64 * wishes[:, ups] + 32 * wishes[:, rights] + as_tensor(views.AHEAD)[places[:, 1]]
    facing = (4 * fit + 2 * free[:, ups] + free[:, rights]).float().argmax(1)
    map_actions = by_facing[facing]

    parts = [
        free.gather(1, map_actions),
        wishes[heard].gather(2, map_actions[:, None].expand(-1, views.HEARD, -1)) & present,
        (record[:, progress.ACTION][heard][:, :, None] == map_actions[:, None]) & present,
        _as_bits(record)[heard] & present,
        torch.cat([planes, routes, marks], 1).flatten(1).gather(1, as_tensor(views.PLANES)[facing]),
        facing[:, None] == torch.arange(len(by_facing)),
    ]
    return torch.cat([part.flatten(1) for part in parts], 1), map_actions


class TeamStep(torch.nn.Module):
    """`QPolicy.act` on tensors, with each action's value too."""

    outputs = ("action", "q", "next_state")

    def __init__(self, policy: "QPolicy") -> None:
        super().__init__()
        self.network = policy.network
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
        record, actions = _after_observing(record, obs), torch.arange(ACTIONS)
        if isinstance(self.network, DenseNetwork):
            bits, map_actions = _turned_view(obs, neighbours, record)
        else:
            bits, map_actions = obs.flatten(1), actions.expand(obs.shape[0], -1)
        q, hidden = self.network.step(bits.float(), neighbours, hidden)
        action = map_actions.gather(1, q.argmax(1, keepdim=True))[:, 0]
        q = (q[:, :, None] * (map_actions[:, :, None] == actions)).sum(1)
        return action, q, torch.cat([hidden, _after_acting(record, obs, action)], 1)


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
