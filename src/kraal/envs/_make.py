"""From an environment's id to the vector environment that suits it."""

import difflib
import importlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import ale_py  # noqa: F401  (registers the Atari ids)
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, find_highest_version, get_env_id, parse_env_id

from kraal.envs._atari import AtariEnvs
from kraal.envs._base import EnvOptions, Spaces, VectorEnv
from kraal.envs._gymnasium import GymnasiumEnvs


def make_envs(
    options: EnvOptions,
    count: int,
    seed: int | Sequence[int] | None = None,
    *,
    restorable: bool = False,
    render: bool = False,
) -> VectorEnv:
    """Build and reset `count` environments. One seed always gives the same episodes."""
    spec = find_spec(options.env_name)
    rng = np.random.default_rng(seed)
    if _is_atari(spec):
        return AtariEnvs(options, spec.kwargs, count, rng)
    if options.max_episode_steps:
        spec = replace(
            spec, max_episode_steps=options.max_episode_steps * (options.frame_skip or 1)
        )
    shown = {"render_mode": "rgb_array"} if render else {}
    envs = [gymnasium.make(spec, disable_env_checker=True, **shown) for _ in range(count)]  # type: ignore[arg-type]
    return GymnasiumEnvs(options, envs, rng, restorable)


def describe(options: EnvOptions) -> Spaces:
    """Return the spaces that `make_envs` would have, or raise ValueError with cause and remedy."""
    try:
        with closing(make_envs(options, 1, seed=0)) as envs:
            return envs.spaces
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"it cannot be built: {error}") from error


def find_spec(env_name: str) -> EnvSpec:
    """Look up `Id` or `module:Id`. Without a version, the newest is meant."""
    module, _, name = env_name.rpartition(":")
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise ValueError(
                f"importing {module} failed ({error}). Put it beside the script, or install it"
            ) from error
    if name not in gymnasium.registry:
        namespace, base, version = parse_env_id(name)
        if version is None:
            name = get_env_id(namespace, base, find_highest_version(namespace, base))
    if name not in gymnasium.registry:
        known = {each.lower(): each for each in gymnasium.registry}
        close = difflib.get_close_matches(name.lower(), known, n=1)
        remedy = f"Did you mean {known[close[0]]}?" if close else "Use module:Id for your own"
        raise ValueError(f"no such environment is registered. {remedy}")
    return gymnasium.registry[name]


def _is_atari(spec: EnvSpec) -> bool:
    """Whether this is a plain game on screen. RAM, continuous or wrapped ones go the usual way."""
    return (
        spec.entry_point == "ale_py.env:AtariEnv"
        and spec.kwargs.get("obs_type") != "ram"
        and not spec.kwargs.get("continuous")
        and not spec.additional_wrappers
        and spec.max_episode_steps is None
    )
