"""An empty cache, and a package index on loopback that has a tiny wheel for each pinned library."""

import base64
import io
import os
import threading
import zipfile
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ptc_runtime.pins import PINS
from ptc_sandbox.cache import cache_volume
from tests.sandbox.support import docker_api


class Index(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.downloads = []
        self.tags = ["py3-none-any"]
        self.without_wheel = set()
        self.credentials = None  # As "user:password", if it wants any.
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.open = threading.Event()
        """While it is clear, a download hangs."""
        self.open.set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name, file = self.path.strip("/").partition("/")[::2]
        status = 200
        given = base64.b64decode(self.headers.get("authorization", "").removeprefix("Basic "))
        if self.server.credentials not in (None, given.decode()):
            status, body = 401, b""
        elif file:
            self.server.downloads.append(name)
            self.server.open.wait()
            body = _wheel(name, file)
        else:
            files = [f"{_stem(name)}-{tag}.whl" for tag in self.server.tags]
            files = [] if name in self.server.without_wheel else files
            body = "".join(f'<a href="{file}">{file}</a>' for file in files).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def _stem(name):
    return f"{name.replace('-', '_')}-{PINS[name].version}"


def _wheel(name, file):
    version, modules, _, optional, commands = PINS[name]
    source = f"WHEEL = {file!r}\ndef main(): print(*__import__('sys').argv[1:])\n"
    for library in optional.split():
        source += f"try: import {PINS[library].modules.split()[0]}\nexcept ImportError: pass\n"
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        for module in modules.split():
            wheel.writestr(f"{module}/__init__.py", source)
        entries = "".join(f"{each} = {modules.split()[0]}:main\n" for each in commands.split())
        wheel.writestr(f"{_stem(name)}.dist-info/entry_points.txt", f"[console_scripts]\n{entries}")
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{_stem(name)}.dist-info/METADATA", metadata)
        wheel.writestr(f"{_stem(name)}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return data.getvalue()


@contextmanager
def empty_cache(folder):
    """Launchers and servers that start meanwhile use this cache, and fill it from the `Index`."""
    with Index() as index, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=index.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            patch.delenv(name)
        patch.setenv("PIP_CONFIG_FILE", os.devnull)
        patch.setenv("PIP_NO_CACHE_DIR", "1")
        patch.setenv("PIP_INDEX_URL", index.url)
        patch.setenv("UV_NO_CONFIG", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("https_proxy", index.url)  # No other index is in reach.
        patch.setenv("PTC_EMULATOR_CACHE", str(folder))
        try:
            yield index
        finally:
            index.open.set()
            index.shutdown()
            with suppress(Exception):  # There may be no engine, or no volume.
                docker_api().remove_volume(cache_volume())
