"""Docker's attach stream, made fit for an event loop."""

import selectors
import socket
import struct
import threading
from contextlib import closing, suppress
from typing import Any

_HEADER = struct.Struct("!B3xI")  # stream, size
_STDOUT = 1
_KEPT_STDERR_BYTES = 8192


class Demultiplexer:
    """Separates standard output from standard error, however the stream is cut up."""

    def __init__(self) -> None:
        self.stderr = b""  # Only its end.
        self._header = b""
        self._stream = 0
        self._remaining = 0

    def feed(self, data: bytes) -> bytes:
        stdout = []
        rest = memoryview(data)
        while rest:
            wanted = self._remaining or _HEADER.size - len(self._header)
            piece, rest = rest[:wanted], rest[wanted:]
            if self._remaining:
                self._remaining -= len(piece)
                if self._stream == _STDOUT:
                    stdout.append(piece)
                else:
                    self.stderr = (self.stderr + piece)[-_KEPT_STDERR_BYTES:]
            elif len(header := self._header + piece) < _HEADER.size:
                self._header = header
            else:
                self._header = b""
                self._stream, self._remaining = _HEADER.unpack(header)
        return b"".join(stdout)


def plain_socket(attached: Any) -> socket.socket:
    """Take over what the SDK's `attach_socket` returned, whose type depends on the transport."""
    if isinstance(attached, socket.SocketIO):
        with closing(attached._response):  # type: ignore[attr-defined]
            return socket.socket(fileno=socket.dup(attached.fileno()))
    # TLS, which an event loop can't adopt once it is established.
    ours, theirs = socket.socketpair()
    threading.Thread(target=_relay, args=(attached, theirs), name="ptc-attach", daemon=True).start()
    return ours


def _relay(attached: Any, local: socket.socket) -> None:
    # One thread for both directions, since a TLS connection is not safe to share. Blocking on a
    # write does no harm: both ends read at all times.
    with local, closing(attached), closing(attached._response), suppress(OSError):
        attached.settimeout(None)
        with selectors.DefaultSelector() as selector:
            for ends in ((attached, local), (local, attached)):
                selector.register(ends[0], selectors.EVENT_READ, ends)
            while True:
                for key, _ in selector.select():
                    source, sink = key.data
                    if not (data := source.recv(1 << 16)):
                        return
                    sink.sendall(data)
