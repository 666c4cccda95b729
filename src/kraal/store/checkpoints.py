"""Checkpoints: the newest few, the best policy, and the policy file that follows them."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kraal._system import files
from kraal._types import StateDict, Weights
from kraal.errors import RunError, require_numbers
from kraal.store import migrations
from kraal.store.folder import CHECKPOINTS, POLICY
from kraal.store.migrations import FORMAT_VERSION
from kraal.store.storage import (
    DamagedFileError,
    listing,
    load_state,
    own_folder,
    save_arrays,
    save_state,
)

log = logging.getLogger("kraal")

BEST = "best.safetensors"


class NoCheckpointError(RunError):
    pass


class Rank(NamedTuple):
    """A score counts for more than any of a lower `trust`."""

    trust: int  # 0 for a few training episodes, 1 for a full window of them, 2 for an evaluation
    score: float


class Checkpoints:
    def __init__(self, run_folder: Path, keep: int) -> None:
        self._run_folder, self._folder, self._keep = run_folder, run_folder / CHECKPOINTS, keep
        self._best: Rank | None = None
        self._best_in_training: Rank | None = None  # of the best policy that `load` found
        self._damaged: list[Path] = []
        self._unwritten: StateDict | None = None

    def _newest_first(self) -> list[Path]:
        return listing(self._folder, "step-*.safetensors")[::-1]

    def offer(
        self, steps: int, rank: Rank, policy: Callable[[], Weights], training: Rank | None = None
    ) -> None:
        """Keep the policy if it is the best so far. `write_best` or `save` puts it on disk.

        If `rank` is an evaluation's, `training` is the policy's rank without it.
        """
        if self._best is None or rank >= self._best or self._best.trust == 0:
            weights = {name: np.array(array) for name, array in policy().items()}
            require_numbers(weights)
            self._best, self._unwritten = (
                rank,
                {**rank._asdict(), "steps": steps, "policy": weights, "training": training},
            )

    def rank_by_training(self) -> None:
        """A resumed run that makes no more evaluations could otherwise never replace its best."""
        self._best = self._best_in_training or self._best

    def write_best(self) -> None:
        if self._unwritten is not None:
            own_folder(self._folder)
            save_state(self._folder / BEST, self._unwritten | {"format_version": FORMAT_VERSION})
            self._unwritten = None

    def save(
        self,
        steps: int,
        score: float | None,
        state: StateDict,
        policy: Weights,
        trust: int = 1,
    ) -> None:
        """Nothing older is removed or replaced until the new checkpoint is whole on disk."""
        require_numbers(policy)
        own_folder(self._folder)
        path = self._folder / f"step-{steps:012}.safetensors"
        own = {"format_version": FORMAT_VERSION, "score": score, "policy": dict(policy)}
        save_state(path, state | own | {"trust": trust})
        save_arrays(self._run_folder / POLICY, policy, {"sample_steps": str(steps)})
        if score is not None:
            self.offer(steps, Rank(trust, score), lambda: policy)
        self.write_best()
        for old in self._newest_first()[self._keep :]:
            files.once_closed(old.unlink)

    def load(self, recipe: str) -> StateDict | None:
        """Return the newest sound state, or None if no checkpoint was ever written."""
        best = None
        with suppress(DamagedFileError):
            best = migrations.checkpoint(_load_twice(self._folder / BEST), recipe)
            self._best = Rank(best["trust"], best["score"])
            self._best_in_training = Rank(*best["training"]) if best.get("training") else None
        for path in self._newest_first():
            try:
                return migrations.checkpoint(_load_twice(path), recipe)
            except DamagedFileError as error:
                cause = str(error)  # a record that held the error would hold the file's arrays
                log.warning("%s is damaged (%s). Falling back to the one before.", path, cause)
                self._damaged.append(path)
        if best and "learner" in best:
            return best
        if self._damaged or (self._run_folder / POLICY).exists():
            raise NoCheckpointError(
                f"{self._folder} holds no sound checkpoint. Restore one from a backup, "
                f"or start a new run; init_from may still be able to use {POLICY}."
            )
        return None

    def set_damaged_aside(self) -> None:
        """Rename the files that `load` passed over."""
        for path in self._damaged:
            files.replace(path, path.with_suffix(".damaged"))


def _load_twice(path: Path) -> StateDict:
    """A file counts as damaged only if a second reading finds so too."""
    with suppress(DamagedFileError):
        return dict(load_state(path))
    return dict(load_state(path))


def read_best_policy(run_folder: Path) -> dict[str, np.ndarray]:
    path = run_folder / CHECKPOINTS / BEST
    try:
        return migrations.weights(load_state(path)["policy"])
    except DamagedFileError as error:
        cause = error if path.exists() else "no episode had ended at the last checkpoint"
        raise RunError(f"{path} cannot be read ({cause}). Use the newest policy.") from error
