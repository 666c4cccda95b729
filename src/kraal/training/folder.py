"""The run folder: its description, its lock, and the files that readers open."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from pydantic.dataclasses import dataclass
from safetensors.numpy import load_file

from kraal.envs import Spaces
from kraal.training.errors import RunError
from kraal.training.storage import write_atomically

FORMAT_VERSION = 1
CONFIG, METRICS, POLICY = "config.json", "metrics.jsonl", "policy.safetensors"
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Description:
    """What `config.json` says."""

    recipe: str
    config: dict[str, Any]
    spaces: Spaces
    own_model: bool = False  # the weights belong to a user's model, and not to Kraal's


def write_description(folder: Path, description: Description) -> None:
    content = TypeAdapter(Description).dump_python(description)
    for bound in ("action_low", "action_high"):  # strict JSON has no infinity
        if values := content["spaces"][bound]:
            content["spaces"][bound] = [v if np.isfinite(v) else str(v) for v in values]
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False)
    write_atomically(folder / CONFIG, lambda path: path.write_text(text + "\n"))


def read_description(folder: Path) -> Description:
    try:
        content = json.loads((folder / CONFIG).read_bytes())
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise RunError(
                f"{folder} has format {version}, and this Kraal reads up to {FORMAT_VERSION}. "
                "Upgrade Kraal."
            )
        return TypeAdapter(Description).validate_python(content)
    except OSError as error:
        raise RunError(
            f"{folder} holds no run: {CONFIG} cannot be read ({error.strerror}). "
            "Give the folder that training named at its start."
        ) from error
    except (ValueError, LookupError, TypeError) as error:
        raise RunError(
            f"{folder / CONFIG} does not describe a run ({error!r}). Undo any edits to it."
        ) from error


def read_policy(folder: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(folder / POLICY)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(
            f"{folder / POLICY} cannot be read ({error}). Every checkpoint writes it: "
            "wait for the first, or resume the run."
        ) from error


def new_folder(recipe: str, env_name: str) -> Path:
    """Create a folder under runs/ that no other process has."""
    stem = f"{recipe}-{re.sub(r'[^A-Za-z0-9-]+', '_', env_name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


@contextmanager
def claim(folder: Path, resuming: bool) -> Iterator[None]:
    """Be the folder's only writer. The system drops the lock if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RunError(
            f"Another process is training in {folder}. Stop it, or choose another run_dir."
        ) from None
    try:
        held = [name for name in (CONFIG, METRICS, POLICY, CHECKPOINTS) if (folder / name).exists()]
        if held and not resuming:
            raise RunError(
                f"{folder} already holds {held[0]}, and a run is never overwritten. "
                f"Continue it with --resume {folder}, or choose another run_dir."
            )
        yield
    finally:
        lock.release()
