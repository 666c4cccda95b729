"""Episodes in Minari's form, as `Unroll`s of one row. What does not fit the spaces is refused."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium import spaces as gym_spaces

from kraal._minari import load_dataset
from kraal.capture import fingerprint
from kraal.collect.record import Unroll, UnrollWriter
from kraal.envs import EnvOptions, EnvOutputError, Spaces
from kraal.envs._actions import Actions
from kraal.envs._adapters import as_flag, as_reward
from kraal.envs._gymnasium import MASK
from kraal.envs._live import one_row
from kraal.envs._nests import from_json

FIELDS = ("observations", "actions", "rewards", "terminations", "truncations")


def name_of(demonstrations: Any) -> str:
    """Return what a run folder says in place of episodes. Other episodes get another name."""
    if isinstance(name := getattr(demonstrations, "id", None), str):
        indices = np.asarray(demonstrations.episode_indices, np.int64).tobytes()
        return (
            f"{len(demonstrations)} episodes of {name} ({hashlib.sha256(indices).hexdigest()[:8]})"
        )
    if not isinstance(demonstrations, list | tuple):
        return f"a {type(demonstrations).__name__}"
    fields = [[_field(episode, name) for name in FIELDS] for episode in demonstrations]
    return f"{len(demonstrations)} episodes ({fingerprint(fields)[:8]})"


def encode_episodes(demonstrations: Any, spaces: Spaces, options: EnvOptions) -> list[Unroll]:
    """Read a Minari dataset, its id or a list of episodes, or raise ValueError with the cause."""
    if isinstance(demonstrations, str):
        demonstrations = load_dataset(demonstrations)
    if isinstance(demonstrations, Mapping) or not isinstance(demonstrations, Iterable):
        raise ValueError("give a Minari dataset, its id, or a list of episodes")
    episodes = []
    for number, episode in enumerate(demonstrations):
        try:
            episodes.append(_encode(episode, spaces, options))
        except ValueError as error:
            raise ValueError(f"episode {number}{error}") from error
    if not episodes:
        raise ValueError("there are no episodes in it. Give at least one")
    return episodes


def _field(episode: object, name: str) -> Any:
    return episode.get(name) if isinstance(episode, Mapping) else getattr(episode, name, None)


def _by_step(values: Any, space: Space[object] | None = None) -> list[Any]:
    """Minari has an array for each part of a Dict or a Tuple. A list has a value for each step."""
    parts: Any = getattr(space, "spaces", None)
    if isinstance(values, Mapping):
        columns = [
            _by_step(v, parts.get(k) if isinstance(parts, dict) else None)
            for k, v in values.items()
        ]
        return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, gym_spaces.Tuple) and isinstance(values, tuple):
        columns = [_by_step(each, part) for each, part in zip(values, parts, strict=True)]
        return list(zip(*columns, strict=True))
    return list(values)


def _columns(episode: object, observation_space: Space, action_space: Space) -> list[list[Any]]:
    columns, spaces = [], {"observations": observation_space, "actions": action_space}
    for name in FIELDS:
        if (values := _field(episode, name)) is None:
            raise ValueError(f" has no {name}. Give each episode {', '.join(FIELDS)}")
        try:
            columns.append(_by_step(values, spaces.get(name)))
        except (TypeError, ValueError) as error:
            raise ValueError(f" has {name} that are not one for each step ({error})") from error
    lengths, steps = [len(each) for each in columns], len(columns[1])
    if not steps or lengths != [steps + 1, steps, steps, steps, steps]:
        counts = ", ".join(f"{count} {name}" for count, name in zip(lengths, FIELDS, strict=True))
        raise ValueError(
            f" has {counts}. Give one of each for every step, and one more observation at the end"
        )
    return columns


def _masks(episode: object, observations: list[Any]) -> list[Any]:
    """Without a mask, every action counts as allowed."""
    infos = _field(episode, "infos")
    with suppress(LookupError, TypeError, ValueError):
        found = _by_step(infos[MASK]) if isinstance(infos, Mapping) else [i[MASK] for i in infos]
        if len(found) == len(observations):
            return found
    return [each.get(MASK) if isinstance(each, Mapping) else None for each in observations]


def _encode(episode: object, spaces: Spaces, options: EnvOptions) -> Unroll:
    assert spaces.observation_space is not None and spaces.action_space is not None
    own = from_json(spaces.observation_space), from_json(spaces.action_space)
    observations, actions, rewards, terminations, truncations = _columns(episode, *own)
    masks, encoder, last = _masks(episode, observations), Actions(own[1]), len(actions) - 1
    writer = UnrollWriter(spaces, len(actions), np.zeros((1, 0), np.float32))
    clips = spaces.atari if options.clip_rewards is None else options.clip_rewards
    t = 0
    try:
        row = one_row(spaces, options, observations[0])
        for t, obs in enumerate(observations):
            row.write(0, obs, first=t == 0)
            if faulty := row.faulty_row():
                raise faulty[1]
            if row.masks is not None:
                row.masks[0] = True if masks[t] is None or t > last else encoder.allowed(masks[t])
            if t > last:
                break
            action = encoder.encode(actions[t], None if row.masks is None else row.masks[0])
            if t < last and (as_flag(terminations[t]) or as_flag(truncations[t])):
                raise EnvOutputError("an end before its last step. Split it into episodes")
            reward = np.sign(as_reward(rewards[t])) if clips else as_reward(rewards[t])
            writer.add_actions(t, row.obs, np.ones(1, bool), action[None], {})
            writer.add_outcomes(t, np.array([reward]), np.array([t == last]))
        writer.add_final_obs(last, 0, row.obs[0], truncated=not as_flag(terminations[last]))
    except EnvOutputError as error:
        raise ValueError(f", step {t}, has {error}") from error
    return writer.finish(row.obs)
