"""The socket to the agent. See src/agent/paused.c for the messages, and format/frame.h."""

from __future__ import annotations

import os
import sys

from .imports import import_privately

PREFIX_BYTES = 12
INT_BYTES = 4


class Request:
    """What a cold start would be given."""

    def __init__(self, descriptors: list[int], body: bytes) -> None:
        self.descriptors = descriptors  # the keeper's, from 0 up
        self.keeper, count, *rest = body.split(b"\0")[:-1]
        self.argv = rest[: int(count)]
        pairs = (entry.partition(b"=") for entry in rest[int(count) :])
        self.variables = {name: value for name, _, value in pairs}


class Wire:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    def send(self, kind: str, text: str = "") -> None:
        head = f'{{"type":"{kind}","pid":{os.getpid()}}}'.encode()
        body = text.encode(errors="replace")
        prefix = b"".join(size.to_bytes(INT_BYTES, "little") for size in (len(head), len(body), 0))
        try:  # noqa: SIM105 (contextlib is not always loaded)
            os.write(self.descriptor, prefix + head + body)
        except OSError:
            pass

    def receive(self) -> Request:
        """Raises EOFError once the agent has no more use for us."""
        sockets = import_privately("_socket")
        socket = sockets.socket(fileno=self.descriptor)
        socket.setblocking(True)
        try:
            descriptors = []
            while True:
                prefix, extras, _, _ = socket.recvmsg(PREFIX_BYTES, sockets.CMSG_SPACE(INT_BYTES))
                descriptors += [int.from_bytes(data, sys.byteorder) for _, _, data in extras]
                prefix += self._read(PREFIX_BYTES - len(prefix))
                self._read(int.from_bytes(prefix[:INT_BYTES], "little"))
                if size := int.from_bytes(prefix[INT_BYTES : 2 * INT_BYTES], "little"):
                    return Request(descriptors, self._read(size))
        finally:
            socket.detach()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := os.read(self.descriptor, size - len(data))):
                raise EOFError
            data += more
        return data

    def close(self) -> None:
        os.close(self.descriptor)
