"""The main loop of a local actor."""

import json
import os
import socket
import sys

from kraal._system import sockets
from kraal._system.processes import after_fork, inherited_sockets
from kraal.remote import _pickling
from kraal.remote._host import Host
from kraal.remote._local import memory
from kraal.remote._local.channel import Channel, Message

_IMPORT_REMEDY = "Install that module, or put its folder on sys.path before creating the actor."


class Worker:
    """Serves its creator, whose first two messages build the instance, and then other actors."""

    def __init__(self, owner: socket.socket, listener: socket.socket, address: str) -> None:
        self._owner = Channel(owner)
        self._listener, self._address = listener, address
        self._channels = {owner.fileno(): self._owner}
        self._readable = sockets.Poller()
        self._readable.register(owner, sockets.READABLE)
        self._host: Host | None = None

    def run(self) -> None:
        """Return when the creator hangs up or the constructor fails."""
        while True:
            for fd, _ in self._readable.poll():
                channel = self._channels.get(fd)
                if channel is None:
                    self._accept()
                    continue
                try:
                    messages = channel.receive()
                except EOFError:
                    if channel is self._owner:
                        return
                    self._readable.unregister(fd)
                    self._channels.pop(fd).close()
                    continue
                while messages:
                    if not self._answer(channel, messages.pop(0)):
                        return

    def _answer(self, channel: Channel, message: Message) -> bool:
        if self._host is None:
            self._host = Host(_pickling.loads(message.parts), _pickling.loads, _IMPORT_REMEDY)
            channel.send(message.number, [b""])
            return True
        shared = [memory.fetch(file) for file in message.files]
        if channel is self._owner and message.number == 1:
            answer = self._host.construct(message.parts, shared)
            self._readable.register(self._listener, sockets.READABLE)
        else:
            answer = self._host.call(message.parts, shared)
        channel.send(message.number, answer)
        return not self._host.failed

    def _accept(self) -> None:
        if sock := sockets.accept(self._listener, self._address):
            self._channels[sock.fileno()] = Channel(sock)
            self._readable.register(sock, sockets.READABLE)

    def close_sockets(self) -> None:
        """A forked child that kept them would hide this process's death from its callers."""
        self._listener.close()
        for channel in self._channels.values():
            channel.sock.close()

    def finish(self) -> None:
        self._owner.flush(timeout=5)
        if self._host is not None:
            self._host.finish()
        self._owner.hang_up()
        self.close_sockets()


def main() -> None:
    owner, listener = inherited_sockets()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    worker = Worker(owner, listener, json.loads(os.environ.pop("KRAAL_ADDRESS")))
    after_fork(worker.close_sockets)
    worker.run()
    worker.finish()
