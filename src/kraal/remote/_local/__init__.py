"""The local engine: processes, Unix sockets and anonymous shared memory."""
