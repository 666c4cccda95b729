"""One copy of a Gymnasium or a PettingZoo environment, as rows that each play episodes."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium
import numpy as np

from kraal.envs._base import EnvOptions, EnvOutputError

if TYPE_CHECKING:
    from pettingzoo import ParallelEnv  # type: ignore[import-untyped]

FOR_GAMES = "Use kraal train ppo or kraal train impala"
NUMBERS, TRUTHS = (float, int, np.floating, np.integer), (bool, np.bool_)

Info = Mapping[str, Any]
Start = tuple[int, object, Info]  # a row, its first observation, and its info
# A row, its observation, info and reward, and whether it is terminated, truncated and over. For
# learning, a lost life may terminate it too. A row that is over is idle until it next starts.
Outcome = tuple[int, object, Info, float, bool, bool, bool]


class EnvAdapter(Protocol):
    """`reset`, then `step` and `restart` in turn. When it has `ended`, `reset` comes next."""

    rows: int
    observation_space: gymnasium.Space[object]  # of one row
    action_space: gymnasium.Space[object]
    ended: bool
    staggered: bool  # `restart` may have something to return
    unclaimed: float  # what the last step paid to rows that were in no episode

    @property
    def env(self) -> Any: ...

    def reset(self, seed: int | None) -> Sequence[Start]: ...

    def step(self, actions: Sequence[object]) -> Sequence[Outcome]:
        """Take an action for each row, and answer for those that are in an episode."""

    def restart(self) -> Sequence[Start]:
        """Return the rows that start an episode while others go on."""

    def action_mask(self, row: int) -> object:
        """Ask the environment's `action_masks` method. None if it has none."""


class GameError(ValueError):
    """Its agents take turns or differ, so they cannot be rows of one array."""


def require_possible_agents(env: object) -> list[Any]:
    try:
        return list(env.possible_agents)  # type: ignore[attr-defined]
    except (AttributeError, TypeError) as error:
        raise ValueError(
            "it is a PettingZoo environment without possible_agents. List there every agent that "
            "it may ever have, so that each can be given a policy"
        ) from error


def as_reward(value: object) -> float:
    number = math.nan
    if isinstance(value, NUMBERS):
        number = float(value)
    elif not isinstance(value, str):
        with suppress(TypeError, ValueError):
            number = float(np.asarray(value).item())
    if not math.isfinite(number):
        raise EnvOutputError(f"the reward {value!r}, which is not one finite number")
    return number


def as_flag(value: object) -> bool:
    if isinstance(value, TRUTHS) or value is None:
        return bool(value)
    with suppress(TypeError, ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            return bool(array.item())
    raise EnvOutputError(f"{value!r} for terminated or truncated, which is not one truth value")


def _unpacked(result: object, method: str, names: str) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != names.count(",") + 1:
        count = f"{len(result)} values" if isinstance(result, tuple) else "one value"
        raise EnvOutputError(f"{count} from {method}(), where Gymnasium has ({names})")
    if not isinstance(result[-1], Mapping | None):
        raise EnvOutputError(f"a {type(result[-1]).__name__} as the info of {method}(), not a dict")
    return (*result[:-1], result[-1] or {})


def after_reset(result: object) -> tuple[Any, Info]:
    obs, info = _unpacked(result, "reset", "obs, info")
    return obs, info


def after_step(result: object) -> tuple[Any, ...]:
    return _unpacked(result, "step", "obs, reward, terminated, truncated, info")


def ask_for_masks(env: object) -> Any:
    """Find `action_masks` under any wrappers."""
    while env is not None:
        if (masks := getattr(env, "action_masks", None)) is not None:
            return masks() if callable(masks) else masks
        env = vars(env).get("env")
    return None


class GymnasiumAdapter:
    """A Gymnasium environment."""

    rows, staggered, unclaimed = 1, False, 0.0

    def __init__(self, env: gymnasium.Env[object, object], options: EnvOptions) -> None:
        for name in ("reset", "step", "observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise ValueError(
                    f"it gave a {type(env).__name__}, which has no {name}. Give a Gymnasium "
                    "environment, a Gymnasium vector environment or a PettingZoo parallel one"
                )
        self.env, self._options, self._frames = env, options, range(options.frame_skip or 1)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.ended, self._lives, self._steps = True, 0, 0

    def reset(self, seed: int | None) -> Sequence[Start]:
        obs, info = after_reset(self.env.reset(seed=seed))
        self.ended, self._lives, self._steps = False, info.get("lives", 0), 0
        return [(0, obs, info)]

    def step(self, actions: Sequence[object]) -> Sequence[Outcome]:
        """Cheap environments are common, so the usual types skip the checks."""
        options, total, lost_life = self._options, 0.0, False
        for _ in self._frames:
            result = self.env.step(actions[0])
            if type(result) is not tuple or len(result) != 5 or type(result[4]) is not dict:
                result = after_step(result)
            obs, reward, terminated, truncated, info = result
            total += reward if type(reward) is float and reward - reward == 0 else as_reward(reward)
            if terminated is not False or truncated is not False:
                terminated, truncated = as_flag(terminated), as_flag(truncated)
            if options.life_loss_ends:
                lives = info.get("lives", 0)
                lost_life, self._lives = 0 < lives < self._lives, lives
            if terminated or truncated or lost_life:
                break
        self._steps += 1
        truncated = truncated or self._steps == options.max_episode_steps
        self.ended = terminated or truncated
        return ((0, obs, info, total, terminated or lost_life, truncated, self.ended),)

    def restart(self) -> Sequence[Start]:
        return ()

    def action_mask(self, row: int) -> object:
        return ask_for_masks(self.env)


class PettingZooAdapter:
    """A PettingZoo parallel environment, with a row for each agent that it may ever have."""

    staggered, unclaimed = True, 0.0

    def __init__(self, env: "ParallelEnv[str, object, object]", options: EnvOptions) -> None:
        if options.frame_skip or options.life_loss_ends:
            raise ValueError("frame_skip and life_loss_ends serve one agent. Leave them out")
        self.env, self._limit = env, options.max_episode_steps
        self._agents = require_possible_agents(env)
        self._row = {agent: row for row, agent in enumerate(self._agents)}
        self.rows, self.ended, self._steps = len(self._agents), True, 0
        self._playing: list[str] = []
        self._gone: set[str] = set()  # agents that are done, but still in `env.agents`
        self._latest: tuple[Mapping[str, object], Mapping[str, Info]] = ({}, {})
        self._masks: object = None  # the whole team's, once asked for in a step
        self.paid_to_idle: dict[int, float] = {}  # in the last step, by row
        self.observation_space = env.observation_space(self._agents[0])
        self.action_space = env.action_space(self._agents[0])

    def require_like_agents(self) -> None:
        first = self.observation_space, self.action_space
        for agent in self._agents:
            if (own := (self.env.observation_space(agent), self.env.action_space(agent))) != first:
                raise GameError(
                    f"its agents' spaces differ: {self._agents[0]} has {first}, and {agent} has "
                    f"{own}. {FOR_GAMES}, which give each kind of agent a policy"
                )

    def reset(self, seed: int | None) -> Sequence[Start]:
        self._latest = after_reset(self.env.reset(seed=seed))
        self.ended, self._playing, self._gone, self._steps = False, [], set(), 0
        self._masks = None
        if not self.env.agents:
            raise EnvOutputError("no agents after reset()")
        return self.restart()

    def step(self, actions: Sequence[object]) -> Sequence[Outcome]:
        chosen = {agent: actions[self._row[agent]] for agent in self._playing}
        obs, rewards, terminations, truncations, infos = after_step(self.env.step(chosen))
        self._steps += 1
        late, present, outcomes = self._steps == self._limit, set(self.env.agents), []
        for agent in chosen:
            truncated = as_flag(truncations.get(agent)) or late
            terminated = as_flag(terminations.get(agent)) or not (truncated or agent in present)
            over = terminated or truncated
            if agent not in obs and not over:
                raise EnvOutputError(f"no observation for {agent}, which is still playing")
            last = obs[agent] if agent in obs else self._latest[0][agent]
            reward, info = as_reward(rewards.get(agent, 0)), infos.get(agent) or {}
            outcomes.append((self._row[agent], last, info, reward, terminated, truncated, over))
        self._playing = [self._agents[row] for row, *_, over in outcomes if not over]
        self._latest, self._masks = (obs, infos), None
        others = (agent for agent in rewards if agent not in chosen and agent in self._row)
        self.paid_to_idle = {self._row[agent]: as_reward(rewards[agent]) for agent in others}
        self.unclaimed = sum(self.paid_to_idle.values())
        self._gone = (self._gone | chosen.keys() - set(self._playing)) & present
        self.ended = late or not present - self._gone
        return outcomes

    def restart(self) -> Sequence[Start]:
        obs, infos = self._latest
        known = {*self._playing, *self._gone}
        starts = []
        for agent in self.env.agents:
            if agent not in known:
                if agent not in self._row or agent not in obs:
                    raise EnvOutputError(
                        f"{agent}, without an observation or a possible_agents entry"
                    )
                self._playing.append(agent)
                starts.append((self._row[agent], obs[agent], infos.get(agent) or {}))
        return starts

    def action_mask(self, row: int) -> object:
        if self._masks is None:
            self._masks = ask_for_masks(self.env)
        masks = self._masks
        return masks.get(self._agents[row]) if isinstance(masks, Mapping) else masks
