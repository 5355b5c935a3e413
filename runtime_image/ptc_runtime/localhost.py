"""Makes `localhost` and the host name resolve where `/etc/hosts` does not.

Docker leaves that file empty, and read-only, in a container without a network. The C library then
asks a name server on the loopback, so the supervisor is one.
"""

import socket
import struct
from contextlib import suppress

from ptc_runtime.linux import read_table

_HEADER = struct.Struct("!2sHHH4x")  # id, flags, questions, answers
_ANSWER = struct.Struct("!HHHIH")  # name, type, class, seconds to keep, size
_FOUND, _FAILED = 0x8580, 0x8182
_SAME_NAME = 0xC000 | _HEADER.size
_A, _PTR, _AAAA = 1, 12, 28


def _encode(name: str) -> bytes:
    return b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0"


_RECORDS = {
    _encode("localhost"): {_A: bytes([127, 0, 0, 1]), _AAAA: bytes(15) + b"\1"},
    _encode("sandbox"): {_A: bytes([127, 0, 0, 1])},
    _encode("1.0.0.127.in-addr.arpa"): {_PTR: _encode("localhost")},
}


def listen() -> socket.socket | None:
    """The name server's socket, if one is needed and the engine allows its port."""
    if b"sandbox" in read_table("/etc/hosts"):
        return None
    server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    try:
        server.bind(("127.0.0.1", 53))
    except OSError:
        server.close()
        return None
    return server


def answer(server: socket.socket) -> None:
    """Any other name fails as it does when no name server can be reached."""
    with suppress(OSError):
        query, client = server.recvfrom(512)
        end = query.find(b"\0", _HEADER.size) + 1
        name, question = query[_HEADER.size : end], query[_HEADER.size : end + 4]
        kind = int.from_bytes(query[end : end + 2])
        records = _RECORDS.get(name.lower(), {})
        data = records.get(kind)
        header = _HEADER.pack(query[:2], _FOUND if records else _FAILED, 1, data is not None)
        record = _ANSWER.pack(_SAME_NAME, kind, 1, 0, len(data)) + data if data else b""
        server.sendto(header + question + record, client)
