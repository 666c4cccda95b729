"""One world behind PettingZoo's parallel interface."""

from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary
from pettingzoo import ParallelEnv  # type: ignore[import-untyped]

from kraal.envs.pathfinding._instances import Instance, random_instance
from kraal.envs.pathfinding._pictures import draw
from kraal.envs.pathfinding._worlds import ACTIONS, OBSERVATION_SHAPE, Contest, Worlds

Observations = dict[str, np.ndarray]
Infos = dict[str, dict[str, object]]


class PathFindingEnv(ParallelEnv):
    """Agents `agent_0`, `agent_1`, ... all stay until the episode is solved or truncated.

    Each agent's info holds its `position` and `goal`, and the names of the `neighbours` that it
    hears, itself first.

    Args:
        size: The side of the random maps, or their (height, width).
        agents: The size of the team.
        density: The share of blocked cells. None draws one for each episode.
        instance: Play this in every episode, in place of the three arguments above.
        max_steps: The step at which an unsolved episode is truncated.
        contest: Who wins a cell that several agents move into.
        render_mode: "rgb_array" makes `render` return a picture.
    """

    metadata = {  # noqa: RUF012 (PettingZoo's own attribute)
        "name": "kraal_path_finding_v0",
        "render_modes": ["rgb_array"],
        "render_fps": 8,
    }

    def __init__(
        self,
        size: int | tuple[int, int] = 10,
        agents: int = 4,
        density: float | None = None,
        *,
        instance: Instance | None = None,
        max_steps: int = 256,
        contest: Contest = "random",
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be 'rgb_array' or None, not {render_mode!r}.")
        self.render_mode = render_mode
        height, width = np.broadcast_to(size, 2).tolist()
        self._fixed, self._random_arguments = instance, (height, width, agents, density)
        self._rng = np.random.default_rng()
        self._worlds = Worlds(1, self._rng, max_steps=max_steps, contest=contest)
        self._start()  # so that impossible arguments fail here
        self.possible_agents = [f"agent_{index}" for index in range(self.instance.agents)]
        self.agents: list[str] = []
        self.observation_spaces = {a: MultiBinary(OBSERVATION_SHAPE) for a in self.possible_agents}
        self.action_spaces: dict[str, Discrete] = {
            name: Discrete(ACTIONS) for name in self.possible_agents
        }

    def observation_space(self, agent: str) -> MultiBinary:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Discrete:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Observations, Infos]:
        if seed is not None:
            self._rng.bit_generator.state = np.random.default_rng(seed).bit_generator.state
        self._start()
        self.agents = self.possible_agents[:]
        return self._observe()

    def step(
        self, actions: Mapping[str, int]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        names = self.agents
        if not names:
            raise RuntimeError("No episode is in progress. Call reset first.")
        if odd := actions.keys() ^ set(names):
            raise ValueError(
                f"Each agent needs one action. Missing or unknown: {sorted(odd, key=str)}."
            )
        rewards, (solved,), (truncated,) = self._worlds.step([actions[name] for name in names])
        obs, infos = self._observe()
        if solved or truncated:
            self.agents = []
        return (
            obs,
            dict(zip(names, rewards.tolist(), strict=True)),
            dict.fromkeys(names, bool(solved)),
            dict.fromkeys(names, bool(truncated)),
            infos,
        )

    def render(self) -> np.ndarray | None:
        return draw(self.instance, self._worlds.positions) if self.render_mode else None

    def _start(self) -> None:
        self.instance = self._fixed or random_instance(self._rng, *self._random_arguments)
        self._worlds.load(0, self.instance)

    def _observe(self) -> tuple[Observations, Infos]:
        worlds, names = self._worlds, self.possible_agents
        facts = worlds.positions.tolist(), worlds.goals.tolist(), worlds.neighbours().tolist()
        infos: Infos = {
            name: {
                "position": tuple(position),
                "goal": tuple(goal),
                "neighbours": [names[other] for other in heard if other >= 0],
            }
            for name, position, goal, heard in zip(names, *facts, strict=True)
        }
        return dict(zip(names, worlds.observe().view(np.int8), strict=True)), infos


parallel_env = PathFindingEnv
