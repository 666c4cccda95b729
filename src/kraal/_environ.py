"""Setting an environment variable for a while."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def environ(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        os.environ.update({} if before is None else {name: before})
