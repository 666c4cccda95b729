"""From an environment's id, class or function to the vector environment that suits it."""

import copy
import difflib
import importlib
import inspect
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import ale_py  # noqa: F401  (registers the Atari ids)
import gymnasium
import numpy as np
from gymnasium.envs.registration import (
    EnvSpec,
    find_highest_version,
    get_env_id,
    load_env_creator,
    parse_env_id,
)

from kraal._names import Withheld, find_object
from kraal._secrets import HIDDEN, remember_secrets
from kraal.capture import Separator, layers
from kraal.envs._adapters import (
    FOR_GAMES,
    EnvAdapter,
    GameError,
    GymnasiumAdapter,
    PettingZooAdapter,
)
from kraal.envs._atari import AtariEnvs, read_arguments
from kraal.envs._base import EnvOptions, EnvSource, VectorEnv
from kraal.envs._encoding import Encoding
from kraal.envs._folders import InFolder, staying_here
from kraal.envs._format1 import Format1Encoding
from kraal.envs._goals import GoalAdapter
from kraal.envs._gymnasium import GymnasiumEnvs, LateMaskError, close_all
from kraal.envs._spaces import Spaces
from kraal.envs._statistics import refuse_statistics
from kraal.envs._survey import survey
from kraal.envs._tables import Table, table_for
from kraal.envs._vector_adapter import VectorAdapter
from kraal.errors import RunError


def find_encoding(number: int) -> Encoding:
    """Return what the setting `encoding` stands for."""
    return Format1Encoding() if number == 1 else Encoding()


def make_envs(
    options: EnvOptions,
    count: int,
    seed: int | Sequence[int] | None = None,
    *,
    restorable: bool = False,
    render: bool = False,
) -> VectorEnv:
    """Build and reset `count` copies. One seed always gives the same episodes."""
    options, source, kwargs = _opened(options)
    rng, encoding = np.random.default_rng(seed), find_encoding(options.encoding)
    if isinstance(source, EnvSpec) and _is_atari(source, kwargs) and not options.wrappers:
        if not options.lenient:
            options = read_arguments(options, kwargs)
        return AtariEnvs(options, encoding, source.kwargs | kwargs, count, rng, restorable)
    envs: list[Any] = []

    def build() -> list[EnvAdapter]:
        envs.clear()
        folders = _build_copies(options, source, kwargs, count, render, envs)
        adapters = [(GoalAdapter if options.hindsight else adapt)(env, options) for env in envs]
        if set(folders) != {Path.cwd()}:
            for adapter, folder in zip(adapters, folders, strict=True):
                adapter.env = InFolder(adapter.env, folder)  # type: ignore[misc]
        return adapters

    try:
        return GymnasiumEnvs(options, encoding, build, rng, restorable)
    except BaseException:
        with suppress(Exception):
            close_all(envs)
        raise


def adapt(env: Any, options: EnvOptions) -> EnvAdapter:
    """Adapt `env`, or raise ValueError if it is no environment that can be trained on."""
    adapter: EnvAdapter
    if isinstance(env, gymnasium.vector.VectorEnv):
        adapter = VectorAdapter(env, options)
    elif hasattr(env, "agent_iter"):
        raise GameError(f"its agents take turns (PettingZoo's AEC interface). {FOR_GAMES}")
    elif hasattr(env, "possible_agents") or callable(getattr(env, "observation_space", None)):
        adapter = PettingZooAdapter(env, options)
        adapter.require_like_agents()
    else:
        adapter = GymnasiumAdapter(env, options)
    for space in (adapter.observation_space, adapter.action_space):
        if not isinstance(space, gymnasium.Space):
            raise ValueError(
                f"its space {space} is a {type(space).__module__}.{type(space).__name__}. "
                "Use gymnasium.spaces; the package shimmy converts an environment of old Gym"
            )
    return adapter


def make_tables(
    options: EnvOptions, count: int, cleanup: ExitStack, render: bool = False
) -> list[Table]:
    """Build `count` copies of a PettingZoo environment, which `cleanup` closes."""
    options, source, kwargs = _opened(options)
    envs: list[object] = []
    cleanup.callback(close_all, envs)
    folders = _build_copies(options, source, kwargs, count, render, envs)
    placed = [e if f == Path.cwd() else InFolder(e, f) for e, f in zip(envs, folders, strict=True)]
    return [table_for(env, options) for env in placed]


def _opened(options: EnvOptions) -> tuple[EnvOptions, EnvSource, dict[str, Any]]:
    """Return the options with the user's code at hand, what makes a copy, and its arguments."""
    options = options.opened()
    for name in (options.env_name, *options.wrappers):
        if isinstance(name, Withheld):
            raise RunError(name.reason)
    source = find_source(options.env_name) if options.env_source is None else options.env_source
    kwargs = dict(options.env_kwargs or {})
    remember_secrets(kwargs)  # an actor's errors may repeat them
    if hidden := [key for key, value in kwargs.items() if _is_hidden(value)]:
        raise RunError(
            f"env_kwargs has {HIDDEN} in {', '.join(hidden)}, in place of a secret. A run keeps "
            "those in secrets.json, for its owner alone. Give env_kwargs again, with your own."
        )
    return options, source, kwargs


def _build_copies(
    options: EnvOptions,
    source: EnvSource,
    kwargs: dict[str, Any],
    count: int,
    render: bool,
    envs: list[object],  # each is added as soon as it needs closing
) -> list[Path]:
    """Return the working folder that each copy has moved to."""
    if isinstance(source, EnvSpec) and options.max_episode_steps:
        source = replace(source, max_episode_steps=None)
    if render and (isinstance(source, EnvSpec) or _takes(source, "render_mode")):
        kwargs = kwargs | {"render_mode": "rgb_array"}
    wrappers = [find_object(each) if isinstance(each, str) else each for each in options.wrappers]
    separate, folders = Separator([_maker_of(source), *wrappers], count), []
    for index in range(options.first_env_index, options.first_env_index + count):
        with staying_here():
            envs.append(separate(_build(source, kwargs, index)))
            if render:
                _ask_for_pictures(envs[-1])
            for wrapper in wrappers:
                envs[-1] = separate.attributes_of(wrapper(envs[-1]))
            folders.append(Path.cwd())
        if options.max_episode_steps:
            _lift_time_limits(envs[-1])
        if not options.lenient:
            refuse_statistics(envs[-1])
    return folders


def _is_hidden(value: object) -> bool:
    return isinstance(value, str | list | dict) and HIDDEN in str(value)


def _maker_of(source: EnvSource) -> object:
    if not isinstance(source, EnvSpec):
        return source
    entry_point = source.entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _build(source: EnvSource, kwargs: dict[str, Any], index: int) -> object:
    maker = _maker_of(source)
    own = copy.deepcopy(kwargs)
    if _takes(maker, "env_index"):
        own["env_index"] = index
    if not isinstance(source, EnvSpec):
        return source(**own)
    if maker is None:  # it is registered only as a vector environment
        return gymnasium.make_vec(source, **own)
    return gymnasium.make(source, disable_env_checker=True, **own)


def _lift_time_limits(env: object) -> None:
    """Kraal counts the steps itself, so Gymnasium's own limit must not end an episode first."""
    for layer in layers(env):
        if isinstance(layer, gymnasium.wrappers.TimeLimit):
            layer._max_episode_steps = sys.maxsize


def _ask_for_pictures(env: Any) -> None:
    """For a source that takes no `render_mode`. Most environments read it only when they draw."""
    inner = getattr(env, "unwrapped", env)
    modes = getattr(inner, "metadata", {}).get("render_modes", ())
    if "rgb_array" in modes and getattr(inner, "render_mode", None) is None:
        inner.render_mode = "rgb_array"


def _takes(maker: object, parameter: str) -> bool:
    with suppress(TypeError, ValueError):  # some built-in classes have no signature
        return callable(maker) and parameter in inspect.signature(maker).parameters
    return False


def describe(options: EnvOptions) -> Spaces:
    """Return the spaces that `make_envs` would have, or raise ValueError with cause and remedy."""
    try:
        if options.known_spaces is not None or find_encoding(options.encoding).precision:
            with staying_here(), closing(make_envs(options, 1, seed=0)) as envs:
                return envs.spaces
        return _explore(replace(options, obs_precision="float64"))  # which holds any value
    except ValueError:
        raise
    except Exception as error:  # the user's code may raise anything
        plain = isinstance(error, gymnasium.error.Error | ImportError)
        raise ValueError(f"it cannot be built: {error if plain else repr(error)}") from error


def _explore(options: EnvOptions) -> Spaces:
    with staying_here(), closing(make_envs(options, 1, seed=0)) as envs:
        if not isinstance(envs, GymnasiumEnvs):
            return envs.spaces
        try:
            return survey(envs, standardised=options.normalise_obs is not False)
        except LateMaskError as error:
            masked = replace(envs.spaces, mask_source=error.source)
    return _explore(replace(options, known_spaces=masked))


def find_source(env_name: str) -> Any:
    """Look up `Id`, `module:Id`, or a class or function as `module:name`.

    Without a version, an id's newest is meant.
    """
    module, _, name = env_name.rpartition(":")
    if module:
        try:
            imported = importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise ValueError(
                f"importing {module} failed ({error}). Put it beside the script, or install it"
            ) from error
    if name not in gymnasium.registry:
        with suppress(gymnasium.error.Error):  # it is no id at all
            namespace, base, version = parse_env_id(name)
            newest = get_env_id(namespace, base, find_highest_version(namespace, base))
            name = newest if version is None and newest in gymnasium.registry else name
    if name in gymnasium.registry:
        return gymnasium.registry[name]
    if module and callable(getattr(imported, name, None)):
        return getattr(imported, name)
    known = {each.lower(): each for each in gymnasium.registry}
    close = difflib.get_close_matches(name.lower(), known, n=1)
    remedy = f"Did you mean {known[close[0]]}?" if close else "Use module:name for your own"
    raise ValueError(f"no such environment is registered. {remedy}")


def _is_atari(source: EnvSpec, kwargs: dict[str, object]) -> bool:
    """Whether this is a plain game on screen. RAM, continuous or wrapped ones go the usual way."""
    return (
        source.entry_point == "ale_py.env:AtariEnv"
        and (source.kwargs | kwargs).get("obs_type") != "ram"
        and not (source.kwargs | kwargs).get("continuous")
        and not source.additional_wrappers
        and source.max_episode_steps is None
    )
