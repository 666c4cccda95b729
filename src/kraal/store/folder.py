"""The run folder: its description, its lock, and the files that readers open."""

import itertools
import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

from kraal._secrets import hide_secrets, remember_secrets, without_secrets
from kraal._system import files
from kraal._system.shell import command
from kraal.envs import Spaces
from kraal.errors import RunError
from kraal.store import migrations
from kraal.store.lock import only_writer
from kraal.store.migrations import FORMAT_VERSION
from kraal.store.storage import (
    DamagedFileError,
    load_arrays,
    load_state,
    refuse_link,
    write_atomically,
)

CONFIG, METRICS, POLICY = "config.json", "metrics.jsonl", "policy.safetensors"
CHECKPOINTS, SECRETS = "checkpoints", "secrets.json"
RUNS = Path("runs")
LONGEST_INSIDE = len("/checkpoints/demonstrations/.partial/page-000000001.safetensors")


class Origin(NamedTuple):
    """How a copy of the IMPALA application differs from Kraal's own recipe."""

    own_model: bool = False
    probe: list[float] | None = None
    edited: Sequence[str] = ()


class Ended(TypedDict):
    """Why a run ended. It is not `finished` after a signal or a failure, or if it owes games."""

    reason: str
    finished: bool


@dataclass(frozen=True)
class Description:
    """What `config.json` says."""

    recipe: str
    config: dict[str, Any]
    spaces: Spaces
    # The weights belong to a user's model, and not to Kraal's. None: the run cannot tell.
    own_model: bool | None = False
    # Settings that Python gave as objects, which a folder cannot hold. `config` has their names.
    own_code: list[str] = field(default_factory=list)
    probe: list[float] | None = None  # what the application's model computes with fixed weights
    edited: list[str] = field(default_factory=list)  # the application's files that were edited
    # A digest of each piece of the user's code, by "env", "encoder", "core" and so on. Runs that
    # differ in one are different experiments. It is empty for a run that stored none.
    fingerprint: dict[str, str] = field(default_factory=dict)
    constants: dict[str, float] = field(default_factory=dict)  # of the encoder's unsaved tensors
    signature: str | None = None  # shows that the user chose any code that `config` names
    ended: Ended | None = None  # None while it trains, after a kill, and in earlier formats


def write_description(folder: Path, description: Description) -> None:
    content = TypeAdapter(Description).dump_python(description)
    content["config"] = _set_secrets_aside(folder, content["config"])
    sides = (content["spaces"]["game"] or {}).get("sides", ())
    for spaces in (content["spaces"], *(side["spaces"] for side in sides)):
        for bound in ("action_low", "action_high"):  # strict JSON has no infinity
            if values := spaces[bound]:
                spaces[bound] = [v if np.isfinite(v) else str(v) for v in values]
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
        content["config"] = _with_secrets(folder, content["config"])
        return TypeAdapter(Description).validate_python(migrations.description(content))
    except OSError as error:
        raise RunError(
            f"{folder} holds no run: {CONFIG} cannot be read ({error.strerror}). "
            "Give the folder that training named at its start."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise RunError(
            f"{folder / CONFIG} does not describe a run ({error!r}). Undo any edits to it."
        ) from error


def _set_secrets_aside(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Put the settings that hold secrets in a file for its owner, and return what all may read."""
    public: dict[str, Any] = without_secrets(config)

    def write(path: Path) -> None:
        files.touch_private(path)
        path.write_text(json.dumps(private, indent=2) + "\n")

    if private := {key: value for key, value in config.items() if value != public[key]}:
        write_atomically(folder / SECRETS, write)
    return public


def _with_secrets(folder: Path, config: dict[str, Any]) -> dict[str, Any]:
    """Other users cannot read the secrets. A setting that was edited since stays as it is."""
    try:
        private = dict(json.loads((folder / SECRETS).read_bytes()))
    except (OSError, ValueError, TypeError):
        return config
    public = without_secrets(private)
    config = config | {key: private[key] for key in private if public[key] == config.get(key)}
    remember_secrets(config)
    return config


def write_ending(folder: Path, reason: str, finished: bool) -> None:
    ended = Ended(reason=hide_secrets(reason), finished=finished)
    write_description(folder, replace(read_description(folder), ended=ended))


def read_ending(folder: Path) -> Ended | None:
    return read_description(folder).ended


def read_policy(folder: Path) -> dict[str, np.ndarray]:
    """Return the newest weights, or raise RunError if they are missing or damaged."""
    try:
        weights, notes = load_arrays(folder / POLICY)
        if (steps := migrations.reference_for_policy(notes)) is not None:
            _compare_with_checkpoint(weights, folder, steps)
        return migrations.weights(weights)
    except DamagedFileError as error:
        cause = f"it is damaged: {error}" if (folder / POLICY).exists() else error
        raise RunError(
            f"{folder / POLICY} cannot be read ({cause}). Every checkpoint writes it: "
            "wait for the next, or resume the run."
        ) from error


def _compare_with_checkpoint(weights: dict[str, np.ndarray], folder: Path, steps: int) -> None:
    try:
        saved = load_state(folder / CHECKPOINTS / f"step-{steps:012}.safetensors")["policy"]
    except DamagedFileError:
        return
    if not all(np.array_equal(array, weights.get(name, ())) for name, array in saved.items()):
        raise DamagedFileError("it differs from the checkpoint of the same step")


def new_folder(recipe: str, env_name: str) -> Path:
    """Create a folder under runs/ that no other process has."""
    stem = (
        f"{recipe}-{re.sub(r'[^A-Za-z0-9-]+', '_', env_name)[:80]}-{time.strftime('%Y%m%d-%H%M%S')}"
    )
    RUNS.mkdir(exist_ok=True)  # it fails on a link that leads nowhere
    for attempt in itertools.count(1):
        folder = RUNS / (stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def holds_run(folder: Path) -> str | None:
    """Return the name of a run's file in `folder`, if there is one."""
    return next((n for n in (CONFIG, METRICS, POLICY, CHECKPOINTS) if (folder / n).exists()), None)


def require_short_path(folder: Path) -> None:
    most, length = files.longest_path(), len(str(folder.absolute())) + LONGEST_INSIDE
    if most is not None and length > most:
        raise RunError(
            f"The files in {folder} would have paths of {length} characters, and Windows allows "
            f"{most}. Choose a shorter path, or turn on its setting LongPathsEnabled."
        )


@contextmanager
def claim(folder: Path, resuming: bool) -> Iterator[Callable[[], None]]:
    """Be the folder's only writer. Before writing, call the function that this yields."""
    require_short_path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with only_writer(folder) as require_claim:
        if not resuming and (held := holds_run(folder)):
            raise RunError(
                f"{folder} already holds {held}, and a run is never overwritten. "
                f"Choose another run_dir, or continue it with {command('--resume', folder)}"
            )
        refuse_link(folder / CHECKPOINTS)
        yield require_claim


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
