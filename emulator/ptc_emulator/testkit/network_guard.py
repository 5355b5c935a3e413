"""Stops this process from reaching production, whichever HTTP library it uses."""

import re
import socket
import ssl
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from ptc_emulator.testkit.patches import Patches
from ptc_emulator.wire.clouds import PRODUCTION_HOST

# A connection to a proxy shows its real destination only in what is written to it.
_REQUEST_HEAD = re.compile(
    rb"(?:CONNECT |[A-Z]+ \S+ HTTP/1\.[01]\r\n(?:.+\r\n)*?(?i:host): *)([^\s:]+)"
)
_HEAD_BYTES = 8192


class ProductionBlocked(BaseException):
    """Not an `Exception`, which a client would retry and an agent might swallow."""


class NetworkGuard:
    """Checks look-ups, connections, TLS handshakes and writes. Writes cover open connections."""

    def __init__(self, patches: Patches, gateways: Collection[str]) -> None:
        self.blocked: list[str] = []
        self._gateways = gateways
        for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
            patches.around(socket, name, partial(self._checked, _looked_up))
        for owner, names, hosts_of in (
            (socket.socket, ("connect", "connect_ex"), _dialled),
            (socket.socket, ("send", "sendall"), _written_to),
            (ssl.SSLSocket, ("do_handshake", "send", "write"), _written_to),
            (ssl.SSLObject, ("do_handshake", "write"), _written_to),
        ):
            for name in names:
                patches.around(owner, name, partial(self._checked, hosts_of))

    def _checked(
        self,
        hosts_of: Callable[..., list[object]],
        original: Callable[..., Any],
        /,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        __tracebackhide__ = True
        for given in hosts_of(*args, **kwargs):
            text = given.decode("latin-1") if isinstance(given, bytes) else str(given)
            host = text.lower().rstrip(".")
            if host in self._gateways or PRODUCTION_HOST.fullmatch(host):
                self.blocked.append(
                    f"ptc-emulator stopped a request to {host} before it was sent. Have that "
                    "client take its address from ANTHROPIC_BASE_URL, or give it `ptc.url`. If it "
                    "reads the variable at import, set `ptc_early_env = true` in pytest's settings."
                )
                raise ProductionBlocked(self.blocked[-1])
        return original(*args, **kwargs)


def _looked_up(host: object = None, *_: object, **__: object) -> list[object]:
    return [host]


def _dialled(_: socket.socket, address: object) -> list[object]:
    return list(address[:1]) if isinstance(address, tuple) else []


def _written_to(connection: object, data: object = None, *_: object, **__: object) -> list[object]:
    hosts: list[object] = [getattr(connection, "server_hostname", None)]
    if isinstance(data, bytes | bytearray | memoryview):
        hosts += head.groups() if (head := _REQUEST_HEAD.match(bytes(data[:_HEAD_BYTES]))) else ()
    return hosts
