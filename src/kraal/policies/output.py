"""Output files: checked before the work starts, and in place only once they are whole."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kraal._system import files
from kraal.errors import RunError


@contextmanager
def writing(path: Path, suffixes: Sequence[str]) -> Iterator[Path]:
    """Yield a path in a private scratch folder, whose file becomes `path` if all goes well."""
    if path.suffix.lower() not in suffixes:
        raise RunError(f"{path} has no known format. End the name with {' or '.join(suffixes)}.")
    try:
        if path.is_dir():
            raise RunError(f"{path} is a folder. Give the name of a file.")
        with tempfile.TemporaryDirectory(prefix=".kraal-", dir=path.parent) as scratch:
            partial = Path(scratch, f"output{path.suffix.lower()}").resolve()
            yield partial
            files.replace(partial, path)
    except OSError as error:
        raise RunError(
            f"{path} cannot be written ({error.strerror or error}). "
            "Choose a folder that exists, is writable and has room."
        ) from error
