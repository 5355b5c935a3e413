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


def getaddrinfo(host, port, *args, **kwargs):
    return _getaddrinfo(*_routed(host, port), *args, **kwargs)


def connect(self, address):
    return _connect(self, _routed(*address[:2]) if isinstance(address, tuple) else address)


socket.getaddrinfo, socket.socket.connect = getaddrinfo, connect
socket.gethostbyname = lambda _: "127.0.0.1"
