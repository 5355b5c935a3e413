"""A way to the real Docker engine that a test can cut, put behind TLS, or give other habits."""

import asyncio
import json
import os
import re
import shutil
import ssl
import subprocess
from contextlib import asynccontextmanager, suppress

import pytest

from ptc_sandbox import Pool, choose_launcher
from tests.sandbox.support import IMAGE, Recording, docker_api, eventually


class EngineProxy:
    def __init__(self, tls=None, on_create=None):
        """`on_create` may change a new container's settings, or return the words of a refusal."""
        self._on_create = on_create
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
        if self._on_create:
            head = await from_client.readuntil(b"\r\n\r\n")
            if b"/containers/create" in head:
                size = re.search(rb"Content-Length: (\d+)\r\n", head)
                settings = json.loads(await from_client.readexactly(int(size[1])))
                if refusal := self._on_create(settings):
                    status = b"HTTP/1.1 500 No\r\nConnection: close\r\n\r\n"
                    to_client.write(_with_body(status, {"message": refusal}))
                    to_client.close()
                    return
                head = _with_body(head.replace(size[0], b""), settings)
            to_engine.write(head)
        await asyncio.gather(_copy(from_client, to_engine), _copy(from_engine, to_client))


@asynccontextmanager
async def pool_behind(proxy, monkeypatch, kind="docker", **options):
    docker_api()  # The tests' own client keeps the direct way.
    await proxy.open()
    monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{proxy.port}")
    try:
        choice = await asyncio.to_thread(choose_launcher, kind, image=IMAGE, **options)
        async with Pool(launcher := Recording(choice.launcher)) as pool:
            yield pool
    finally:
        proxy.cut()
    await eventually(lambda: not launcher.survivors())


def as_docker_in_docker(folder, monkeypatch):
    """Make certificates as its older releases do, trust them, and give the server's context.

    The authority has no key usage extension, and `requests` is told to trust another one.
    """
    if not shutil.which("openssl"):
        pytest.skip("needs openssl, to make certificates")
    new = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    (folder / "names").write_text("subjectAltName=IP:127.0.0.1")
    subprocess.run(
        f"{new} -x509 -keyout ca.key -out ca.pem -subj /CN=dind && "
        f"{new} -x509 -keyout other.key -out other.pem -subj /CN=other && "
        f"{new} -keyout key.pem -subj /CN=engine | "
        "openssl x509 -req -CA ca.pem -CAkey ca.key -CAcreateserial -extfile names -out cert.pem",
        shell=True,
        cwd=folder,
        check=True,
        capture_output=True,
    )
    monkeypatch.setenv("DOCKER_CERT_PATH", str(folder))
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder / "other.pem"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.load_verify_locations(folder / "ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    return context


def _with_body(head, value):
    body = json.dumps(value).encode()
    return head[:-2] + b"Content-Length: %d\r\n\r\n" % len(body) + body


async def _copy(reader, writer):
    with suppress(OSError, RuntimeError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
