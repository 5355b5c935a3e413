"""Keeps web pages out: one from another origin, or one that has rebound its own name to us."""

import ipaddress
from collections.abc import Collection
from functools import lru_cache

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from ptc_emulator.http.responses import error_response
from ptc_emulator.wire.errors import UsageError

# Nobody can register a name under these.
_PRIVATE_SUFFIXES = (".localhost", ".internal", ".svc", ".cluster.local")


class OriginGuard:
    def __init__(self, app: ASGIApp, allowed_hosts: Collection[str]) -> None:
        self._app = app
        self._allowed_hosts = frozenset(host.lower() for host in allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope.get("headers", ()))
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if objection := _objection(host, origin, self._allowed_hosts):
            await error_response(Request(scope), UsageError(objection, 403))(scope, receive, send)
        else:
            await self._app(scope, receive, send)


@lru_cache(maxsize=64)
def _objection(sent_host: bytes, origin: bytes | None, allowed_hosts: frozenset[str]) -> str | None:
    authority = sent_host.decode("latin-1").lower()
    host = authority[1:].partition("]")[0] if authority[:1] == "[" else authority.partition(":")[0]
    if not _is_private(host) and host not in allowed_hosts:
        return f"the host name {host!r} is not allowed. Start with --allow-host to accept it."
    if origin is not None and origin.decode("latin-1").lower().partition("://")[2] != authority:
        return "requests from web pages of other origins are not allowed."
    return None


def _is_private(host: str) -> bool:
    """An address, or a name that public DNS can't serve, such as a compose service's."""
    if "." not in host or host.endswith(_PRIVATE_SUFFIXES):
        return True
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
