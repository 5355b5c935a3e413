"""Run a Windows Python under Wine, with this machine's engine where Docker Desktop's would be.

Usage: python .ci/wine_bridge.py PYTHON.EXE ARGUMENT...

Wine can't open a Unix socket, so this runs twice: on Linux it joins a loopback port to the engine,
and under Wine it joins Docker Desktop's named pipe to that port.
"""

import asyncio
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial

ENGINE = "/var/run/docker.sock"
PIPE = r"\\.\pipe\docker_engine"


async def on_linux(python, *arguments):
    accept = partial(join, partial(asyncio.open_unix_connection, ENGINE))
    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    port = server.sockets[0].getsockname()[1]
    await exit_with("wine", python, __file__, str(port), *arguments)


async def under_wine(port, *arguments):
    accept = partial(join, partial(asyncio.open_connection, "127.0.0.1", int(port)))
    await asyncio.get_running_loop().start_serving_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), accept), PIPE
    )
    await exit_with(sys.executable, *arguments)


async def exit_with(*command):
    os._exit(await asyncio.to_thread(subprocess.call, command))


async def join(connect, from_client, to_client):
    from_engine, to_engine = await connect()
    await asyncio.gather(copy(from_client, to_engine), copy(from_engine, to_client))


async def copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()


asyncio.run((under_wine if sys.platform == "win32" else on_linux)(*sys.argv[1:]))
