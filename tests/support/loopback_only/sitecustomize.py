"""Makes a Python process take a listener on loopback for every host but this one.

It lies beneath the guards that are tested, so nothing leaves the machine when they are broken.
"""

import os
import socket

_STAND_IN = ("127.0.0.1", int(os.environ["PRODUCTION_PORT"]))
_getaddrinfo, _connect = socket.getaddrinfo, socket.socket.connect


def _routed(host, port):
    name = host.decode() if isinstance(host, bytes) else host
    return ("127.0.0.1", port) if name in ("127.0.0.1", "localhost") else _STAND_IN


def _resolved(host, port):
    """Some callers keep their own port, so the address must be one that `connect` will route."""
    routed = _routed(host, port)
    return ("127.0.0.2", port) if routed is _STAND_IN else routed


def getaddrinfo(host, port, *args, **kwargs):
    return _getaddrinfo(*_resolved(host, port), *args, **kwargs)


def connect(self, address):
    return _connect(self, _routed(*address[:2]) if isinstance(address, tuple) else address)


socket.getaddrinfo, socket.socket.connect = getaddrinfo, connect
socket.gethostbyname = lambda _: "127.0.0.1"

if os.environ.get("PRODUCTION_UVLOOP"):  # It has a resolver and sockets of its own.
    import uvloop

    _resolve, _open = uvloop.Loop.getaddrinfo, uvloop.Loop.create_connection

    def _loop_getaddrinfo(self, host, port, **kwargs):
        return _resolve(self, *_resolved(host, port), **kwargs)

    def _create_connection(self, factory, host=None, port=None, **kwargs):
        return _open(self, factory, *(_routed(host, port) if host else ()), **kwargs)

    uvloop.Loop.getaddrinfo, uvloop.Loop.create_connection = _loop_getaddrinfo, _create_connection
