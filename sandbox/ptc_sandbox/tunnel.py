"""Engines that no socket reaches: behind a Windows named pipe, or behind `ssh`.

Each connection is copied to and from one end of a socket pair. The HTTP client and the event loop
get the other end, so nothing else needs to know.
"""

import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

from docker.errors import DockerException
from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

SCHEMES = ("ssh://", "npipe://") if sys.platform == "win32" else ("ssh://",)

_CHUNK_BYTES = 1 << 16


class _Stream(Protocol):
    """One thread reads while another writes. Closing ends a read, and failures are `OSError`s."""

    def read(self) -> bytes: ...
    def write(self, data: bytes) -> None: ...
    def close(self) -> None: ...


class TunnelAdapter(HTTPAdapter):
    """Sends every request to the engine at `address`, whatever the request's URL."""

    def __init__(self, address: str) -> None:
        super().__init__()

        class Tunnelled(HTTPConnection):
            def _new_conn(self) -> socket.socket:
                return _as_socket(_open(address))

        self._pool = HTTPConnectionPool("docker", maxsize=16)
        self._pool.ConnectionCls = Tunnelled

    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        return self._pool

    get_connection = get_connection_with_tls_context  # Its name before requests 2.32.


def _open(address: str) -> _Stream:
    if sys.platform == "win32" and address.startswith("npipe://"):
        return _NamedPipe(address.removeprefix("npipe://").replace("/", "\\"))
    return _Ssh(address)


def _as_socket(stream: _Stream) -> socket.socket:
    ours, theirs = socket.socketpair()

    def send() -> None:
        with theirs, closing(stream):
            _copy(lambda: theirs.recv(_CHUNK_BYTES), stream.write)
            # If the engine went first, the client has yet to read what it said.
            _copy(lambda: theirs.recv(_CHUNK_BYTES), lambda _: None)

    def receive() -> None:
        _copy(stream.read, theirs.sendall)
        with suppress(OSError):
            theirs.shutdown(socket.SHUT_WR)

    for work in (send, receive):
        threading.Thread(target=work, name="ptc-tunnel", daemon=True).start()
    return ours


def _copy(read: Callable[[], bytes], write: Callable[[bytes], None]) -> None:
    with suppress(OSError, ValueError):  # The other thread may have closed a file.
        while data := read():
            write(data)


class _Ssh:
    """Connects as the `docker` command does, so the user's ssh configuration applies."""

    def __init__(self, address: str) -> None:
        url = urlsplit(address)
        command = ["ssh", "-T", "-o", "BatchMode=yes"]
        command += ["-l", unquote(url.username)] if url.username else []
        command += ["-p", str(url.port)] if url.port else []
        command += ["--", url.hostname or "", "docker", "system", "dial-stdio"]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        self._has_answered = False
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                start_new_session=True,  # Ctrl-C is the owner's to handle.
            )
        except OSError as error:
            self._errors.close()
            raise DockerException(f"can't run ssh: {error.strerror}") from None

    def read(self) -> bytes:
        assert self._process.stdout
        data = self._process.stdout.read(_CHUNK_BYTES)
        if not data and not self._has_answered:
            # As a response, the reason reaches whoever made the request.
            self._errors.seek(0)
            data = b"HTTP/1.0 502 Bad Gateway\r\n\r\n" + self._errors.read()
        self._has_answered = True
        return data

    def write(self, data: bytes) -> None:
        assert self._process.stdin
        while data:
            data = data[self._process.stdin.write(data) :]

    def close(self) -> None:
        with self._errors, self._process:
            self._process.kill()


if sys.platform == "win32":
    import _winapi

    _ANONYMOUS = 0x100000  # SECURITY_SQOS_PRESENT alone: the pipe's owner can't act as us.
    _BUSY_MILLISECONDS = 10_000

    class _NamedPipe:
        """Opened for overlapped use, without which a write would wait for the pending read."""

        def __init__(self, path: str) -> None:
            self._lock = threading.Lock()  # Windows reuses the number of a closed handle at once.
            self._closed = False
            self._reading: _winapi.Overlapped | None = None
            access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
            flags = _winapi.FILE_FLAG_OVERLAPPED | _ANONYMOUS
            while True:
                try:
                    self._handle = _winapi.CreateFile(
                        path, access, 0, _winapi.NULL, _winapi.OPEN_EXISTING, flags, _winapi.NULL
                    )
                    return
                except OSError as error:
                    if error.winerror != _winapi.ERROR_PIPE_BUSY:
                        raise
                _winapi.WaitNamedPipe(path, _BUSY_MILLISECONDS)

        def read(self) -> bytes:
            with self._lock:
                if self._closed:
                    return b""
                self._reading, _ = _winapi.ReadFile(self._handle, _CHUNK_BYTES, overlapped=True)
            self._reading.GetOverlappedResult(True)
            return self._reading.getbuffer() or b""

        def write(self, data: bytes) -> None:
            writing, _ = _winapi.WriteFile(self._handle, data, overlapped=True)
            writing.GetOverlappedResult(True)

        def close(self) -> None:
            with self._lock:
                self._closed = True
                if self._reading:
                    self._reading.cancel()
                _winapi.CloseHandle(self._handle)
