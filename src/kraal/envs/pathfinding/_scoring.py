"""Score a policy on path-finding instances, and the baseline to compare it with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kraal.envs.pathfinding._charts import RADIUS
from kraal.envs.pathfinding._instances import Instance
from kraal.envs.pathfinding._worlds import Contest, Worlds, chart_bytes

_BATCH_BYTES = 128 << 20

Problem = Instance | tuple[ArrayLike, ArrayLike, ArrayLike]


class Policy(Protocol):
    """Acts for A agents at once, which may belong to several worlds."""

    def initial_state(self, agents: int) -> NDArray[np.float32]:  # [A, S]
        """The recurrent state of agents that start an episode."""

    def act(
        self,
        obs: NDArray[np.bool_],  # [A, 6, 9, 9]
        neighbours: NDArray[np.int64],  # [A, 3], as from `Worlds.neighbours`
        state: NDArray[np.float32],  # [A, S]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:  # [A] and [A, S]
        """Return the actions and the state for the next step."""


class HeuristicPolicy:
    """Takes a random one of the moves that lower the distance, and stays on the goal."""

    def __init__(self, seed: int = 0) -> None:
        self._rng = np.random.default_rng(seed)

    def initial_state(self, agents: int) -> NDArray[np.float32]:
        return np.zeros((agents, 0), np.float32)

    def act(
        self, obs: NDArray[np.bool_], neighbours: NDArray[np.int64], state: NDArray[np.float32]
    ) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        nearer = obs[:, 2:, RADIUS, RADIUS]  # [A, 4]
        moves = 1 + (nearer + self._rng.random(nearer.shape)).argmax(axis=1)
        return np.where(nearer.any(axis=1), moves, 0), state


@dataclass(frozen=True, eq=False)
class Score:
    """How a policy did. The arrays have one entry for each instance, in the order given."""

    success_rate: float  # the share of instances with every agent on its goal at once
    mean_steps: float  # failures count as max_steps
    solved: NDArray[np.bool_] = field(repr=False)
    steps: NDArray[np.int64] = field(repr=False)
    arrived: NDArray[np.float64] = field(repr=False)  # the share of agents on goal at the end
    paths: list[NDArray[np.int16]] = field(repr=False)  # [steps + 1, agents, 2], if asked for


def score(
    policy: Policy,
    instances: Instance | Iterable[Problem],
    max_steps: int = 256,
    *,
    contest: Contest = "random",
    seed: int = 0,
    batch_agents: int = 1024,
    keep_paths: int = 0,
) -> Score:
    """Play each instance once. The same arguments give the same result.

    Args:
        policy: A run's policy from `kraal.load_policy`, or any other `Policy`.
        instances: One `Instance`, or any number of instances or (walls, starts, goals) tuples.
            They are read a batch at a time, so a generator needs little RAM.
        max_steps: The step at which an episode has failed.
        contest: Who wins a cell that several agents move into.
        seed: Decides random contests.
        batch_agents: About how many agents the policy acts for in one call.
        keep_paths: Record every position in this many instances, from the first.
    """
    if not hasattr(policy, "initial_state") or not hasattr(policy, "act"):
        raise TypeError(
            f"A {type(policy).__name__} cannot play path finding: "
            "a policy needs the methods initial_state and act."
        )
    rng = np.random.default_rng(seed)
    episodes: list[_Episode] = []
    for batch in _batches(instances, batch_agents):
        worlds = Worlds(len(batch), rng, max_steps=max_steps, contest=contest)
        episodes += _play(policy, worlds, batch, keep_paths - len(episodes))
    if not episodes:
        raise ValueError("There are no instances to score.")
    solved = np.array([episode.arrived == 1 for episode in episodes])
    steps = np.array([episode.steps for episode in episodes])
    arrived = np.array([episode.arrived for episode in episodes])
    paths = [np.array(episode.path) for episode in episodes if episode.path]
    return Score(float(solved.mean()), float(steps.mean()), solved, steps, arrived, paths)


@dataclass
class _Episode:
    steps: int = 0
    arrived: float = 1.0
    path: list[NDArray[np.int16]] = field(default_factory=list)


def _batches(problems: Instance | Iterable[Problem], most_agents: int) -> Iterator[list[Instance]]:
    batch: list[Instance] = []
    agents = size = 0
    for problem in [problems] if isinstance(problems, Instance) else problems:
        if not isinstance(problem, Instance | tuple | list) or (
            not isinstance(problem, Instance) and len(problem) != 3
        ):
            raise TypeError(
                "instances must hold Instance objects or (walls, starts, goals) tuples. "
                "For a single problem, pass Instance(walls, starts, goals)."
            )
        instance = problem if isinstance(problem, Instance) else Instance(*problem)
        agents, size = agents + instance.agents, size + chart_bytes(instance)
        if batch and (agents > most_agents or size > _BATCH_BYTES):
            yield batch
            batch, agents, size = [], instance.agents, chart_bytes(instance)
        batch.append(instance)
    if batch:
        yield batch


def _play(policy: Policy, worlds: Worlds, batch: list[Instance], paths: int) -> list[_Episode]:
    """Play a batch to its end, dropping each world as it finishes."""
    episodes = [_Episode() for _ in batch]
    for index, instance in enumerate(batch):
        if index < paths:
            episodes[index].path.append(instance.starts.astype(np.int16))
        if (instance.starts != instance.goals).any():  # else it is solved in no steps
            worlds.load(index, instance)
    state = policy.initial_state(int(worlds.offsets[-1]))
    while worlds.offsets[-1]:
        actions, state = policy.act(worlds.observe(), worlds.neighbours(), state)
        outcome = worlds.step(actions)
        positions, offsets = worlds.positions, worlds.offsets
        teams, over = np.diff(offsets), outcome.solved | outcome.truncated
        for index in np.flatnonzero(teams[: max(paths, 0)]).tolist():
            cells = positions[offsets[index] : offsets[index + 1]]
            episodes[index].path.append(cells.astype(np.int16))
        for index in np.flatnonzero(over).tolist():
            cells = positions[offsets[index] : offsets[index + 1]]
            episodes[index].steps = int(worlds.steps[index])
            episodes[index].arrived = float((cells == batch[index].goals).all(axis=1).mean())
            worlds.clear(index)
        if over.any():
            state = state[np.repeat(~over, teams)]
    return episodes
