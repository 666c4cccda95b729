"""What a machine remembers between commands: its secrets, and the nodes that it runs."""

import dataclasses
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from kraal._system import files, machine
from kraal.remote._errors import ClusterError


class MissingTokenError(ClusterError):
    """This machine has no token, or none yet."""


def folder() -> Path:
    return Path(os.environ.get("KRAAL_HOME") or "~/.kraal").expanduser().absolute()


def token_path() -> Path:
    return folder() / "token"


def token_source() -> str:
    return "KRAAL_TOKEN" if os.environ.get("KRAAL_TOKEN") else str(token_path())


TOKEN_REMEDY = "Copy ~/.kraal/token from the machine that ran `xparl start`, or set KRAAL_TOKEN."


def token(create: bool = False) -> str:
    if not (value := os.environ.get("KRAAL_TOKEN", "").strip()):
        if create:
            _create_secret(token_path(), f"{secrets.token_hex(32)}\n".encode())
        try:
            value = _read_secret(token_path()).decode("utf-8-sig", "replace").strip()
        except OSError as error:
            raise MissingTokenError(
                f"No cluster token at {token_path()} ({error.strerror}). {TOKEN_REMEDY}"
            ) from None
    if not (value and value.isascii() and value.isprintable()):
        raise ClusterError(f"{token_source()} does not hold a token. Delete it. {TOKEN_REMEDY}")
    return value


def run_key(create: bool) -> bytes:
    """Return the secret with which this user signs run folders, or raise OSError if none exists."""
    path = folder() / "run-key"
    if create:
        _create_secret(path, f"{secrets.token_hex(32)}\n".encode())
    return _read_secret(path).strip()


def _create_secret(path: Path, content: bytes) -> None:
    """Write a private file unless it exists. O_EXCL needs no locks or links, and holds on NFS."""
    with _writing():
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():  # asked first, since a mounted secret is read-only
            with suppress(FileExistsError):
                files.touch_private(path, exist_ok=False)
                path.write_bytes(content)


def _read_secret(path: Path) -> bytes:
    with suppress(OSError):  # a copy may have lost its mode; a mounted secret is read-only
        files.make_private(path)
    for _ in range(20):
        if content := path.read_bytes():
            break
        time.sleep(0.05)  # another `xparl start` is writing it
    return content


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ClusterError(
            f"Cannot write in {folder()} ({error.strerror}). Set KRAAL_HOME to another folder."
        ) from None


def _process_table() -> str:
    """Tells apart machines and containers that share a home folder and have the same name."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return ""


@dataclasses.dataclass
class NodeRecord:
    address: str  # of the cluster
    head: bool
    pid: int
    folder: str  # sockets and logs; unique, and named on the process's command line
    node_id: str = ""  # empty until the node is up
    process_table: str = dataclasses.field(default_factory=_process_table)  # that `pid` is from

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])

    @property
    def ray_folder(self) -> str:
        return str(Path(self.folder, "r"))  # Ray opens its own folder to all, so it sits in ours

    @property
    def monitor_file(self) -> Path:
        """Holds the link to the monitor page, once that is being served."""
        return Path(self.folder, "monitor")

    def process(self) -> psutil.Process | None:
        """The node's process, unless it has ended and its id has perhaps been reused."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if self.folder in process.cmdline():
                return process
        return None

    def save(self) -> None:
        with _writing():
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            _records().mkdir(parents=True, exist_ok=True)
            draft = self._path().with_suffix(".draft")
            draft.write_text(json.dumps(dataclasses.asdict(self)))
            files.replace(draft, self._path())

    def erase(self) -> None:
        if Path(self.folder).name.startswith("kraal-"):
            shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):
            self._path().unlink()

    def _path(self) -> Path:
        return _records() / f"{Path(self.folder).name}.json"


def _records() -> Path:
    return folder() / "nodes" / machine.name()


def records() -> list[NodeRecord]:
    """Every node that `xparl` has started here and not stopped, running or not."""
    found = []
    for path in sorted(_records().glob("*.json")):
        with suppress(OSError, ValueError, TypeError):
            record = NodeRecord(**json.loads(path.read_text()))
            ours = record.process_table == _process_table() or record.process()
            if ours and record.port > 0 and record.pid > 0:
                found.append(record)
    return found


def running() -> list[NodeRecord]:
    return [record for record in records() if record.node_id and record.process()]
