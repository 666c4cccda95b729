"""The episodes of an evaluation as the environment itself has them, and a function as a policy."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium import spaces as gym_spaces

from kraal._names import label
from kraal.envs import EnvOutputError, Spaces
from kraal.envs._actions import Actions
from kraal.envs._gymnasium import MASK
from kraal.envs._nests import from_json
from kraal.errors import RunError
from kraal.models.distributions import FORBIDDEN
from kraal.policies.functions import call_with_what_it_takes

Info = Mapping[str, Any]
Episode = dict[str, list[Any]]


class EpisodeLog:
    """A `Listener`.

    Attributes:
        latest: The observation and the info of each row that is in an episode.
        episodes: If they are kept, all that have begun, in order, with the row of each.
    """

    def __init__(self, keep: bool) -> None:
        self.latest: dict[int, tuple[object, Info]] = {}
        self.episodes: list[tuple[int, Episode]] = []
        self._keep = keep
        self._open: dict[int, Episode] = {}

    def start(self, row: int, obs: object, info: Info) -> None:
        if self._keep:
            names = ("observations", "masks", "actions", "rewards", "terminations")
            self._open[row] = {name: [] for name in names}
            self.episodes.append((row, self._open[row]))
        self._see(row, obs, info)

    def step(
        self,
        row: int,
        action: object,
        obs: object,
        info: Info,
        reward: float,
        terminated: bool,
        truncated: bool,
    ) -> None:
        if self._keep:
            self._open[row]["actions"].append(deepcopy(action))
            self._open[row]["rewards"].append(reward)
            self._open[row]["terminations"].append(terminated)
        self._see(row, obs, info)
        if terminated or truncated:
            del self.latest[row]

    def _see(self, row: int, obs: object, info: Info) -> None:
        self.latest[row] = deepcopy(obs), info
        if self._keep:
            self._open[row]["observations"].append(deepcopy(obs))
            self._open[row]["masks"].append(deepcopy(info.get(MASK)))

    def in_minari_form(self, spaces: Spaces, rows: int) -> list[dict[str, Any]]:
        """Return the episodes of the first `rows`. One that did not terminate is truncated."""
        assert spaces.observation_space is not None and spaces.action_space is not None
        found = []
        for episode in (each for row, each in self.episodes if row < rows and each["actions"]):
            terminations = np.array(episode["terminations"], bool)
            last = np.arange(len(terminations)) == len(terminations) - 1
            masks = [each for each in episode["masks"] if isinstance(each, np.ndarray)]
            found.append(
                {
                    "observations": _stacked(
                        episode["observations"], from_json(spaces.observation_space)
                    ),
                    "actions": _stacked(episode["actions"], from_json(spaces.action_space)),
                    "rewards": np.array(episode["rewards"], np.float64),
                    "terminations": terminations,
                    "truncations": last & ~terminations,
                    "infos": {MASK: np.stack(masks)} if spaces.masked else {},
                }
            )
        return found


def _stacked(values: Sequence[Any], space: Space[Any]) -> Any:
    if isinstance(space, gym_spaces.Dict):
        return {key: _stacked([each[key] for each in values], part) for key, part in space.items()}
    if isinstance(space, gym_spaces.Tuple):
        return tuple(_stacked([each[i] for each in values], part) for i, part in enumerate(space))
    if space.shape is None:
        return [str(each) for each in values]
    return np.array([np.reshape(each, space.shape) for each in values], space.dtype)


def asker(function: Callable[..., object], spaces: Spaces) -> Callable[[object, Info], np.ndarray]:
    """Return what asks a function for an action, and encodes it."""
    assert spaces.action_space is not None
    actions, call = Actions(from_json(spaces.action_space)), call_with_what_it_takes(function)

    def ask(obs: object, info: Info) -> np.ndarray:
        action = call(obs, info)
        try:
            return actions.encode(action, info.get(MASK) if spaces.masked else None, clip=True)
        except EnvOutputError as error:
            raise RunError(f"{label(function)} gave {error}.") from None

    return ask


class FunctionPolicy:
    """A plain function from an observation to an action, as much like a `Policy` as games need."""

    samples = False

    def __init__(self, function: Callable[..., object], spaces: Spaces, log: EpisodeLog) -> None:
        self.spaces, self._log, self._ask = spaces, log, asker(function, spaces)

    def reset(self) -> None:
        """A function has no memory that Kraal knows of."""

    def outputs(self, obs: np.ndarray, *_: object, **__: object) -> dict[str, np.ndarray]:
        spaces = self.spaces
        actions = np.zeros(len(obs), spaces.action_type)
        for row, (own_obs, info) in self._log.latest.items():
            actions[row] = self._ask(own_obs, info)
        allowed = spaces.split(obs)[-1] if spaces.masked else np.ones((len(obs), spaces.act_dim))
        name = "unit_action" if spaces.action_type.shape else "action"
        return {"action": actions, name: actions, "logits": np.where(allowed, 0, FORBIDDEN)}
