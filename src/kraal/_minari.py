"""Reading and writing Minari datasets. Minari is an extra."""

import importlib
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from gymnasium import Space
from gymnasium.envs.registration import EnvSpec


def _minari() -> ModuleType:
    try:
        importlib.import_module("minari.dataset._storages.hdf5_storage")
    except ImportError as error:
        raise ValueError(f"{error}. Install Kraal with its [minari] extra") from error
    return importlib.import_module("minari")


def load_dataset(dataset_id: str) -> Any:
    """Return a dataset of this machine, or raise ValueError. Nothing is downloaded."""
    minari = _minari()
    try:
        return minari.load_dataset(dataset_id)
    except FileNotFoundError as error:
        raise ValueError(
            f"Minari has no such dataset in {minari.storage.get_dataset_path()}. "
            "`minari list local` shows those that it has, and `minari download` fetches others"
        ) from error
    except Exception as error:  # each storage format has errors of its own
        raise ValueError(f"Minari cannot read that dataset ({error!r})") from error


def require_new(dataset_id: str) -> None:
    """Raise ValueError unless a dataset can be written under this id."""
    minari = _minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError) as error:
        raise ValueError("that is no id of Minari's. Give one like maze/expert-v0") from error
    if (path := minari.storage.get_dataset_path(dataset_id)).exists():
        raise ValueError(f"{path} exists, and is never overwritten. Give it another version")


def write_dataset(
    dataset_id: str,
    episodes: Sequence[Mapping[str, Any]],
    observation_space: Space[Any],
    action_space: Space[Any],
    env: EnvSpec | None,
) -> None:
    minari = _minari()
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in episodes]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # it asks for an author
        minari.create_dataset_from_buffers(
            dataset_id,
            buffers,
            env,
            observation_space=observation_space,
            action_space=action_space,
            data_format="hdf5",
            jpeg_encoding=False,  # which would change the pictures
        )
