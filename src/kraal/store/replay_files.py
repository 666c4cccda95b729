"""The replay on disk: one copy for all checkpoints, as pages that are each written once."""

import errno
import logging
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from kraal._system import files
from kraal.store.folder import CHECKPOINTS
from kraal.store.storage import (
    DamagedFileError,
    listing,
    load_state,
    own_folder,
    refuse_link,
    save_state,
)

log = logging.getLogger("kraal")

SPARE_BYTES = 10**8  # of the disk, which the replay leaves to checkpoints and metrics


Page = Mapping[str, np.ndarray]


class ReplayFiles:
    def __init__(self, run_folder: Path, name: str = "replay") -> None:
        self._folder = run_folder / CHECKPOINTS / name
        refuse_link(self._folder)

    def names(self) -> list[str]:
        """Oldest first."""
        return [path.name for path in listing(self._folder, "page-" + 9 * "[0-9]" + ".safetensors")]

    def read(self, name: str) -> Page | None:
        try:
            page: Page = load_state(self._folder / name)
        except DamagedFileError as error:
            log.warning("The replay goes without %s (%s).", self._folder / name, str(error))
            return None
        return page

    def write(self, page: Page) -> str:
        """Return the new file's name. Raise OSError if it would fill the disk."""
        own_folder(self._folder.parent)
        own_folder(self._folder)
        size = sum(array.nbytes for array in page.values())
        if shutil.disk_usage(self._folder).free < size + SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        number = max((int(Path(name).stem[5:]) for name in self.names()), default=0) + 1
        save_state(path := self._folder / f"page-{number:09}.safetensors", dict(page))
        return path.name

    def keep_only(self, names: Collection[str]) -> None:
        for name in set(self.names()).difference(names):
            files.once_closed((own_folder(self._folder) / name).unlink)
