"""Rows of results in a CSV file."""

import csv
import os
import threading
from collections.abc import Mapping
from pathlib import Path

from parl._checks import require

__all__ = ["CSVLogger"]


class CSVLogger:
    """Overwrites `output_file`. Threads may share one logger."""

    def __init__(self, output_file: str | os.PathLike[str]) -> None:
        # Line buffering puts each row in the file at once, so a crash loses none.
        self._file = Path(output_file).open("w", 1, "utf-8", newline="")  # noqa: SIM115
        self._writer: csv.DictWriter[str] | None = None
        self._lock = threading.Lock()

    def log_dict(self, result: Mapping[str, object]) -> None:
        """Write a row. The first one's keys are the header, and later ones need the same keys."""
        require(isinstance(result, Mapping), f"The result is {result!r}. Give a dict.")
        with self._lock:
            if self._writer is None:
                self._writer = csv.DictWriter(self._file, list(result))
                self._writer.writeheader()
            require(
                set(result) == set(self._writer.fieldnames),
                f"The keys are {list(result)}. Give those of the header: {self._writer.fieldnames}",
            )
            self._writer.writerow(result)

    def flush(self) -> None:
        with self._lock:
            if not self._file.closed:
                self._file.flush()

    def close(self) -> None:
        with self._lock:
            self._file.close()
