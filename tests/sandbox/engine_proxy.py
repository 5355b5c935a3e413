"""A way to the real Docker engine that a test can cut, or put behind TLS."""

import asyncio
import os
from contextlib import suppress

import pytest


class EngineProxy:
    def __init__(self, tls=None):
        address = os.environ.get("DOCKER_HOST", "unix:///var/run/docker.sock")
        self._engine = address.removeprefix("unix://")
        if not os.access(self._engine, os.W_OK):
            pytest.skip("needs a Docker engine on a Unix socket")
        self._tls = tls
        self._writers = []
        self.port = 0

    async def open(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", self.port, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]

    def cut(self):
        self._server.close()
        while self._writers:
            self._writers.pop().transport.abort()

    async def _join(self, from_client, to_client):
        from_engine, to_engine = await asyncio.open_unix_connection(self._engine)
        self._writers += (to_client, to_engine)
        await asyncio.gather(_copy(from_client, to_engine), _copy(from_engine, to_client))


async def _copy(reader, writer):
    with suppress(OSError, RuntimeError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
