"""Rebuilding a run's environment, without importing a module only because the run names it."""

import sys
from importlib.machinery import PathFinder
from pathlib import Path

import gymnasium
import numpy as np

from kraal.cli.policy import Policy
from kraal.envs import EnvOptions, VectorEnv, make_envs
from kraal.training.errors import RunError

ALREADY_LOADED = ("", "ale_py", "gymnasium")


def options_for(policy: Policy, app: Path | None, env_name: str | None) -> EnvOptions:
    """Return the run's options, and make their module importable if the user has vouched for it."""
    if app is not None:
        sys.path.insert(0, str(app.resolve()))
    if env_name is not None:
        sys.path.append(str(Path.cwd()))
        return EnvOptions.from_config(policy.config | {"env_name": env_name})

    stored = policy.config.get("env_name")
    if not isinstance(stored, str):
        raise RunError("The run's config.json names no environment. Give one with --env-name.")
    module = stored.rpartition(":")[0]
    if module not in ALREADY_LOADED and not (app and _holds(app, module)):
        absent = "is loaded only from a folder that you give" if app is None else f"is not in {app}"
        raise RunError(
            f"The run's environment is {stored}, and {module} {absent}. If you trust that code, "
            f"give its folder with --app, or for an installed package use --env-name {stored}"
        )
    return EnvOptions.from_config(policy.config)


def _holds(folder: Path, module: str) -> bool:
    """Whether `module` is in `folder`. Nothing is imported to find out."""
    *packages, name = parts = module.split(".")
    if not all(parts) or "/" in module:
        return False
    return PathFinder.find_spec(name, [str(folder.resolve().joinpath(*packages))]) is not None


def open_env(options: EnvOptions, policy: Policy, seed: list[int], render: bool) -> VectorEnv:
    """Return one environment that the policy fits."""
    try:
        env = make_envs(options, 1, seed, render=render)
    except (gymnasium.error.Error, ImportError, OSError, TypeError, ValueError) as error:
        if render and "render_mode" in str(error):
            raise _cannot_render(error) from error
        raise RunError(f"{options.env_name} cannot be built: {error}") from error
    if env.spaces != policy.spaces:
        env.close()
        raise RunError(
            f"{options.env_name} has {env.spaces}, and the policy needs {policy.spaces}. "
            "Use the environment as it was in training."
        )
    return env


def picture_of(env: VectorEnv) -> np.ndarray:  # [height, width, 3] uint8
    try:
        frame = env.render()
    except Exception as error:  # each graphics library has errors of its own
        raise _cannot_render(error) from error
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
        raise _cannot_render(f"it gave {frame.dtype} of shape {frame.shape}")
    return frame[:, :, :3]


def _cannot_render(cause: object) -> RunError:
    return RunError(
        f"The environment draws no picture ({str(cause) or repr(cause)}). It needs "
        'render_mode="rgb_array", and MuJoCo needs OSMesa or EGL. Or leave out --video.'
    )
