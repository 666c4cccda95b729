"""Checkpoints: the newest few, the best, and the policy file that follows them."""

import logging
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kraal.training.errors import RunError
from kraal.training.folder import CHECKPOINTS, POLICY
from kraal.training.storage import (
    DamagedFileError,
    load_state,
    save_arrays,
    save_state,
    write_atomically,
)

log = logging.getLogger("kraal")

BEST = "best.safetensors"


class Checkpoints:
    def __init__(self, run_folder: Path, keep: int) -> None:
        self._run_folder, self._folder, self._keep = run_folder, run_folder / CHECKPOINTS, keep
        self._best_score: float | None = None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.safetensors"), reverse=True)

    def save(
        self,
        steps: int,
        score: float | None,
        state: Mapping[str, Any],
        policy: Mapping[str, np.ndarray],
    ) -> None:
        """Nothing older is removed or replaced until the new checkpoint is whole on disk."""
        if not all(np.isfinite(array).all() for array in policy.values()):
            raise FloatingPointError("The weights are not finite")
        self._folder.mkdir(exist_ok=True)
        path = self._folder / f"step-{steps:012}.safetensors"
        save_state(path, {**state, "score": score, "policy": dict(policy)})
        save_arrays(self._run_folder / POLICY, policy, {"sample_steps": str(steps)})
        if score is not None and (self._best_score is None or score >= self._best_score):
            write_atomically(self._folder / BEST, lambda partial: _duplicate(path, partial))
            self._best_score = score
        for old in self._newest_first()[self._keep :]:
            old.unlink()

    def load(self) -> dict[str, Any] | None:
        """Return the newest sound state, or None if no checkpoint was ever written."""
        best = [self._folder / BEST] if (self._folder / BEST).exists() else []
        damaged: list[Path] = []
        for path in self._newest_first() + best:
            try:
                state: dict[str, Any] = load_state(path)
            except DamagedFileError as error:
                log.warning("%s is damaged (%s). Falling back to the one before.", path, error)
                damaged.append(path)
                continue
            for each in damaged:
                each.rename(each.with_suffix(".damaged"))
            self._best_score = _score_in(best[0]) if best else None
            return state
        if damaged or (self._run_folder / POLICY).exists():
            raise RunError(
                f"{self._folder} holds no sound checkpoint. Restore one from a backup, "
                f"or start a new run; {POLICY} may still be usable."
            )
        return None


def read_best_policy(run_folder: Path) -> dict[str, np.ndarray]:
    path = run_folder / CHECKPOINTS / BEST
    try:
        return dict(load_state(path)["policy"])
    except DamagedFileError as error:
        raise RunError(f"{path} cannot be read ({error}). Use the newest policy.") from error


def _score_in(path: Path) -> float | None:
    try:
        return load_state(path)["score"]
    except DamagedFileError:
        return None


def _duplicate(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)
