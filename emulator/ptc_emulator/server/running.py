"""Running the application under uvicorn."""

import asyncio
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ptc_emulator.emulation import Emulation
from ptc_emulator.server.app import create_app

# Longer than any SDK keeps an idle connection, so that we never close one as it is being reused.
_KEEP_ALIVE_SECONDS = 620


class _Protocol(HttpToolsProtocol):
    """Hands routes the connection, which ASGI has no way to cut."""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["transport"] = self.transport  # type: ignore[typeddict-unknown-key]


class Server(uvicorn.Server):
    def __init__(self, emulation: Emulation, on_ready: Callable[[], None]) -> None:
        config = uvicorn.Config(
            create_app(emulation),
            http=_Protocol,
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self._emulation = emulation
        self._on_ready = on_ready

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        # Ends the requests that wait for code, which uvicorn would otherwise wait for.
        self._emulation.workspaces.close()
        self.force_exit = False  # A second Ctrl-C would skip removing the sandboxes.
        # uvicorn sleeps before it closes the application, which is time enough to remove them.
        pool = self._emulation.shared.sandboxes.pool
        await asyncio.gather(super().shutdown(sockets), pool.aclose())


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=2048)


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
