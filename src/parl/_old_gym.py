"""Keeps gym 0.26 working, by changing gym alone: NumPy itself is left as it is."""

import contextlib
import importlib
import io
import sys
from types import ModuleType
from typing import Any

from parl._imports import installed

# Programs read `_max_episode_steps` from any game. The emulator's own limit comes long before this.
_ATARI_STEP_LIMIT = 400_000


def repair_when_imported() -> None:
    """Repair gym now if the program has imported it, or else as soon as it does."""
    if gym := sys.modules.get("gym"):
        _repair(gym)
    elif not any(isinstance(finder, _GymFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _GymFinder())


def import_quietly() -> ModuleType:
    """Return gym, or Gymnasium if gym is not installed."""
    # gym prints that it is unmaintained, which a program that never asked for it need not hear.
    with contextlib.redirect_stderr(io.StringIO()):
        return importlib.import_module("gym" if installed("gym") else "gymnasium")


def gym_space(space: Any) -> Any:
    """Return gym's form of a Discrete or a Box, if gym is installed."""
    spaces = import_quietly().spaces
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    return spaces.Box(space.low, space.high, dtype=space.dtype)


class _GymFinder:
    """Finds gym as the other finders do, and has its loader end with the repair."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "gym":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]  # an earlier one may be asking us
        others = [finder for finder in later if hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            spec.loader = _RepairingLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _RepairingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: Any) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, gym: Any) -> None:
        gym.__loader__ = gym.__spec__.loader = self._loader
        self._loader.exec_module(gym)
        _repair(gym)


class _NumpyWithOldNames:
    def __getattr__(self, name: str) -> Any:
        import numpy as np

        return getattr(np, {"bool8": "bool_", "float_": "float64"}.get(name, name))


def _repair(gym: Any) -> None:
    if not getattr(gym, "__version__", "").startswith("0.26"):
        return
    import ale_py  # noqa: F401 (registers its games with Gymnasium)
    import gymnasium
    from gym.envs.classic_control import acrobot
    from gym.utils import passive_env_checker

    passive_env_checker.np = acrobot.np = _NumpyWithOldNames()
    for name, spec in gymnasium.registry.items():
        if spec.entry_point == "ale_py.env:AtariEnv" and name not in gym.envs.registry:
            gym.register(
                name,
                entry_point="parl.env._gym_atari:AtariEnv",
                max_episode_steps=_ATARI_STEP_LIMIT,
                kwargs=dict(spec.kwargs),
            )
    for name in ("Hopper", "Swimmer", "Walker2d"):
        gym.spec(f"{name}-v4").entry_point = f"parl.env._gym_mujoco:{name}"
