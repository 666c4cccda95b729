"""What actors print: it goes to their program and to the head, and a node keeps little of it.

An actor writes into two files of its node's, so that even the last words of a crash are kept. The
node follows those files, empties them as they grow, and deletes them when the actor has ended.
"""

import codecs
import os
import sys
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from kraal._system.processes import write_utf8
from kraal.remote._ray import board

if TYPE_CHECKING:
    from ray._raylet import GcsClient  # type: ignore[attr-defined]

FOLDER = "output"  # within the node's own
NAME_MARK = ":actor_name:"  # starts an actor's first line, which is also how Ray learns its name

_PAUSE_S = 0.1
_POST_INTERVAL_S = 0.5
_FILE_BYTES = 2**22  # a file is emptied once this much of it has been read
_BACKLOG_BYTES = 2**23  # if more is unread, we skip to the newest
_READ_BYTES = 2**20  # at one time
_LONGEST_KEPT_LINE = 1000


def redirect(node_folder: str, actor_id: str, name: str) -> None:
    """Runs in the actor."""
    write_utf8()
    for stream, kind in [(sys.stdout, "out"), (sys.stderr, "err")]:
        stream.flush()
        path = Path(node_folder, FOLDER, f"{actor_id}-{os.getpid()}.{kind}")
        with path.open("a") as file:  # appending goes on at the start of an emptied file
            os.dup2(file.fileno(), stream.fileno())
        print(NAME_MARK + name, file=stream, flush=True)


def last_state(line: str) -> str:
    """A progress bar draws itself again after each carriage return."""
    return line.rstrip("\r").rpartition("\r")[2]


class Tail:
    """Reads the lines that are added to a file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unfinished = ""  # the line that has no end yet
        self._position = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self, to_the_end: bool = False) -> list[str]:
        unread = self.path.stat().st_size - self._position
        if not unread:
            return []
        with self.path.open("r+b", buffering=0) as file:
            file.seek(self._position)
            data = file.read(_READ_BYTES)
            unread -= len(data)
            if unread > _BACKLOG_BYTES or (unread > 0 and to_the_end):
                if (skipped := unread - _READ_BYTES) > 0:
                    file.seek(skipped, os.SEEK_CUR)
                    data += f"\n[{skipped:,} bytes came too fast, and were dropped]\n".encode()
                data += file.read(_READ_BYTES)
            self._position = file.tell()
            if self._position > _FILE_BYTES:
                # Whatever is written between the last read and the cut is lost, so keep that short.
                pieces = [data, file.read(), file.read(), file.read()]
                file.truncate(0)
                data = b"".join(pieces)
                self._position = 0
        *lines, rest = (self.unfinished + self._decoder.decode(data)).split("\n")
        # A final carriage return stays, since it says that the next text replaces this.
        self.unfinished = rest[rest.rstrip("\r").rfind("\r") + 1 :][-_READ_BYTES:]
        return [last_state(line) for line in lines]


class _Actor:
    def __init__(self, stem: Path, client: "GcsClient", ip: str) -> None:
        self.id, _, pid = stem.name.partition("-")
        self.pid = int(pid)
        self.tails = [Tail(stem.with_suffix(".out")), Tail(stem.with_suffix(".err"))]
        self._client, self._ip = client, ip
        self._name = ""
        self._lines: deque[str] = deque(maxlen=board.LINES_KEPT)
        self._posted: list[str] = []
        self._unfinished_sent = ["", ""]

    def forward(self, to_the_end: bool) -> None:
        for tail in self.tails:
            lines = tail.read(to_the_end)
            if lines and lines[0].startswith(NAME_MARK):
                self._name = lines.pop(0).removeprefix(NAME_MARK)
            self._lines.extend(line[:_LONGEST_KEPT_LINE] for line in lines[-board.LINES_KEPT :])
            self._send(tail, lines)

    def post(self) -> None:
        """Give the head the last lines, and the program the state of any that has no end yet."""
        unfinished = [last_state(tail.unfinished) for tail in self.tails]
        for tail, line, sent in zip(self.tails, unfinished, self._unfinished_sent, strict=True):
            if line and line != sent:
                self._send(tail, [line])
        self._unfinished_sent = unfinished
        lines = list(self._lines) + [line[:_LONGEST_KEPT_LINE] for line in unfinished if line]
        if lines != self._posted:
            board.Board(self._client).post(board.OUTPUT + self.id, lines[-board.LINES_KEPT :])
            self._posted = lines

    def _send(self, tail: Tail, lines: list[str]) -> None:
        if not lines:
            return
        batch = {
            "ip": self._ip,
            "pid": self.pid,
            "job": self.id[-8:],  # Ray ends an actor's id with that of its program
            "is_err": tail.path.suffix == ".err",
            "lines": lines,
            "actor_name": self._name,
            "task_name": None,
        }
        with suppress(Exception):  # the head is busy or gone
            self._client.publish_logs(batch, timeout=board.TIMEOUT_S)


def keep_following(folder: Path, ray_logs: Path, client: "GcsClient", ip: str) -> None:
    """Runs on a node, for all its actors."""
    actors: dict[str, _Actor] = {}
    posted_at = 0.0
    while True:
        time.sleep(_PAUSE_S)
        for path in folder.glob("*.err"):  # the later of an actor's two files
            if path.stem not in actors:
                actors[path.stem] = _Actor(path.with_suffix(""), client, ip)
        if post_is_due := time.monotonic() - posted_at > _POST_INTERVAL_S:
            posted_at = time.monotonic()
        for stem, actor in list(actors.items()):
            ended = not psutil.pid_exists(actor.pid)
            with suppress(OSError):  # somebody has cleared the temporary folder
                actor.forward(to_the_end=ended)
            if ended or post_is_due:
                actor.post()
            if ended:
                del actors[stem]
                for path in [*folder.glob(f"{stem}.*"), *ray_logs.rglob(f"*[-_]{actor.pid}.*")]:
                    with suppress(OSError):  # on Windows, a child of the actor's may have it open
                        path.unlink()
