"""Encoding and decoding for an environment that somebody else steps."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from kraal.envs._adapters import Info
from kraal.envs._base import EnvOptions, EnvOutputError
from kraal.envs._gymnasium import MASK
from kraal.envs._kinds import MASK_SOURCES, value_at
from kraal.envs._make import find_encoding
from kraal.envs._nests import from_json, leaves
from kraal.envs._observations import Observations
from kraal.envs._places import without_keys
from kraal.envs._spaces import Spaces
from kraal.envs._vector_adapter import info_of_row

# From an agent, its encoded observation and its last reward, to an action. Both are batches of 1.
Choose = Callable[[Hashable, np.ndarray, float | None], np.ndarray]


class _Screens(Observations):
    """An emulator's own screens, in colour or grey, as the stacks that an Atari run reads."""

    def write(self, row: int, obs: Any, first: bool) -> None:
        super().write(
            row, cv2.cvtColor(obs, cv2.COLOR_RGB2GRAY) if np.ndim(obs) == 3 else obs, first
        )


def one_row(
    described: Spaces, options: EnvOptions, first_obs: Any, acting: bool = False
) -> Observations:
    """Return what encodes one episode's observations. `acting` needs none of `critic_obs`."""
    assert described.observation_space is not None
    space, kinds, encoder = from_json(described.observation_space), described.kinds, Observations
    if described.atari and np.shape(first_obs) != described.obs_shape:
        space, kinds = spaces.Box(0, 255, np.shape(first_obs)[:2], np.uint8), {"": "picture"}
        encoder = _Screens
    return encoder(
        space,
        kinds,
        count=1,
        max_side=options.env_dim,
        raw=described.raw and not described.atari,
        mask_size=sum(described.factors) if described.masked else 0,
        precision=described.precision,
        lenient=described.lenient,
        absent=described.critic_obs if acting else (),
    )


class LiveEnv:
    """Keeps the frames of each agent's episode, until `reset`."""

    def __init__(self, described: Spaces, options: EnvOptions) -> None:
        assert described.observation_space is not None and described.action_space is not None
        self._spaces, self._options = described, options
        self._observation_space = from_json(described.observation_space)
        self._needed_space = without_keys(self._observation_space, described.critic_obs)
        self._action_space = from_json(described.action_space)
        encoding = find_encoding(options.encoding)
        self._actions = encoding.actions(self._action_space)
        obeyed = options.action_masks and encoding.obeys_masks and not described.lenient
        self._heeds_masks = obeyed and bool(described.factors)
        self._episodes: dict[Hashable, Observations] = {}

    def reset(self, agents: Sequence[Hashable] | None = None) -> None:
        for agent in list(self._episodes) if agents is None else agents:
            self._episodes.pop(agent, None)

    def act(
        self,
        choose: Choose,
        obs: object,
        info: Info | None,
        reward: Any,
        mask: Any,
        agent: Hashable = None,
    ) -> object:
        """Act for one agent, for a team by name, or for the rows of a vector environment."""
        space = self._needed_space
        if agent is not None:
            return self._act(choose, agent, obs, info, reward, mask)
        if isinstance(obs, Mapping) and not (
            isinstance(space, spaces.Dict) and obs.keys() >= space.keys()
        ):
            if self._spaces.rows > 1 or not isinstance(space, spaces.Dict):
                infos, masks = (each if isinstance(each, Mapping) else {} for each in (info, mask))
                # As in training, an agent that the rewards leave out has earned nothing.
                rewards = (
                    {**dict.fromkeys(obs, 0.0), **reward} if isinstance(reward, Mapping) else {}
                )
                return {
                    agent: self._act(
                        choose, agent, each, infos.get(agent), rewards.get(agent), masks.get(agent)
                    )
                    for agent, each in obs.items()
                }
        elif self._is_batch(obs):
            return self._act_on_rows(choose, obs, info, reward, mask)
        return self._act(choose, None, obs, info, reward, mask)

    def _is_batch(self, obs: object) -> bool:
        """Whether it has one more axis, in front. A lone environment's spare axis of 1 is none."""
        parts = [pair for pair in leaves(self._needed_space) if pair[1].shape is not None]
        if not parts or self._spaces.atari:  # a colour screen has one more axis than a grey one
            return self._spaces.atari and np.asarray(obs).ndim == 4
        path, leaf = parts[0]
        with suppress(ValueError):  # it is ragged, and encoding it says so
            shape = np.shape(value_at(obs, path))
            if shape and shape[1:] == leaf.shape:
                return shape[0] > 1 or self._spaces.rows > 1
        return False

    def _act_on_rows(
        self,
        choose: Choose,
        obs: Any,
        info: Info | None,
        rewards: Sequence[float] | None,
        masks: Sequence[object] | None,
    ) -> object:
        rows = obs if self._spaces.atari else iterate(batch_space(self._needed_space), obs)
        actions = [
            self._act(
                choose,
                row,
                each,
                info=None if info is None else info_of_row(info, row),
                reward=None if rewards is None else rewards[row],
                mask=None if masks is None else masks[row],
            )
            for row, each in enumerate(rows)
        ]
        empty: Any = create_empty_array(self._action_space, len(actions))
        return concatenate(self._action_space, actions, empty)

    def _act(
        self,
        choose: Choose,
        agent: Hashable,
        obs: Any,
        info: Info | None,
        reward: float | None,
        mask: object,
    ) -> object:
        described, first = self._spaces, agent not in self._episodes
        rows = self._episodes.get(agent) or one_row(described, self._options, obs, acting=True)
        try:
            rows.write(0, obs, first)
            if faulty := rows.faulty_row():
                raise faulty[1]
            if rows.masks is not None:
                # A team or a batch goes on, so it may bring the last observation of one episode.
                rows.masks[0] = self._allowed(obs, info, mask, agent is not None and not first)
            elif mask is not None or (self._heeds_masks and (info or {}).get(MASK) is not None):
                raise EnvOutputError("a mask, though the run had none")
        except EnvOutputError as error:
            raise ValueError(f"The policy was given {error}.") from None
        self._episodes[agent] = rows
        return self._actions.decode(choose(agent, rows.obs, reward))[0]

    def _allowed(
        self, obs: Mapping[str, object], info: Info | None, mask: object, may_have_ended: bool
    ) -> np.ndarray | bool:
        source = self._spaces.mask_source
        if mask is None:
            mask = obs.get(MASK) if source == "observation" else (info or {}).get(MASK)
        if mask is None and (source == "method" or info is None):
            how = "action_mask=env.action_masks()" if source == "method" else "info"
            raise EnvOutputError(
                f"no mask, and the run took one from {MASK_SOURCES[str(source)]}. "
                f"Call act(obs, {how})"
            )
        return True if mask is None else self._actions.allowed(mask, may_have_ended)
