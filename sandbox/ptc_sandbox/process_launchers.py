"""`local` and `unconfined`: the sandbox is a child process, running this same Python."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ptc_runtime.protocol import WORK_FOLDERS, Settings
from ptc_sandbox.errors import SandboxUnavailable
from ptc_sandbox.launcher import ENVIRONMENT, Launcher, Link, bootstrap_arguments, bootstrap_payload

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_EXIT_SECONDS = 5

# Folders are named one by one, since a project may live in /usr/src, or be a venv's own prefix.
_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec")
_SYSTEM_FILES = (
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/ld.so.cache",
    "/etc/matplotlibrc",
    "/etc/mime.types",
    "/etc/os-release",
    "/nix/store",
    "/usr/include",
    "/usr/local/share",
    "/usr/share",
    "/var/cache/fontconfig",
)


class LocalLauncher(Launcher):
    name = "local"

    def launch(self) -> "_ProcessLink":
        if sys.platform != "linux":
            raise SandboxUnavailable("it needs Linux")
        rlimits = {"RLIMIT_DATA": self.limits.memory_bytes}
        # Before Linux 5.14 this limit would count all of the user's processes, not the sandbox's.
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
            rlimits["RLIMIT_NPROC"] = self.limits.processes
        settings = self._settings(root="/", show=_visible_paths(), **rlimits)
        return _ProcessLink(settings, _SYSTEM_PATH)

    def probe(self) -> None:
        """Raise `SandboxUnavailable` unless this machine lets a sandbox be set up."""
        link = self.launch()
        with link.socket, suppress(OSError):
            link.socket.sendall(bootstrap_payload(link.settings, probe=True))
        complaint = link.destroy()
        if link.process.returncode != 0:
            raise SandboxUnavailable(complaint or "it did not start")


class UnconfinedLauncher(Launcher):
    name = "unconfined"

    def launch(self) -> Link:
        if os.name != "posix":
            raise SandboxUnavailable("it needs Linux or macOS")
        root = Path(tempfile.mkdtemp(prefix="ptc-sandbox-"))
        for folder in WORK_FOLDERS:
            (root / folder).mkdir()
        rlimits = {"RLIMIT_DATA": self.limits.memory_bytes} if sys.platform == "linux" else {}
        settings = self._settings(root=str(root), show=None, **rlimits)
        return _ProcessLink(settings, os.environ.get("PATH", _SYSTEM_PATH))


class _ProcessLink(Link):
    def __init__(self, settings: Settings, search_path: str) -> None:
        self.settings = settings
        environment = ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:{search_path}"}
        if "LD_LIBRARY_PATH" in os.environ:  # Some builds find libpython no other way.
            environment["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"
        self.socket, theirs = socket.socketpair()
        try:
            self.process = subprocess.Popen(
                [sys.executable, *bootstrap_arguments()],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                cwd="/",
                env=environment,
                start_new_session=True,  # Ctrl-C is the owner's to handle.
            )
        except OSError as error:
            self.socket.close()
            self._remove_root()
            raise SandboxUnavailable(f"could not start {sys.executable}: {error}") from error
        finally:
            theirs.close()

    def destroy(self) -> str:
        # The supervisor is already on its way out, having read the end of its input.
        try:
            _, complaint = self.process.communicate(timeout=_EXIT_SECONDS)
        except subprocess.TimeoutExpired as expired:
            complaint = expired.stderr or b""
            with self.process:
                self.process.kill()
        self._remove_root()
        return complaint.decode(errors="replace").strip()

    def _remove_root(self) -> None:
        """For a supervisor that died before it could do this itself."""
        if not self.settings["confined"]:
            with suppress(RecursionError):
                shutil.rmtree(self.settings["root"], ignore_errors=True)


def _visible_paths() -> list[str]:
    """The system's programs and this Python's installation, outermost first, without overlap."""
    prefixes = {Path(prefix) for prefix in ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)}
    prefixes |= {prefix.resolve() for prefix in prefixes}
    candidates = {
        prefix / name for prefix in prefixes for name in (*_PROGRAM_FOLDERS, "pyvenv.cfg")
    }
    candidates |= {*map(Path, _SYSTEM_FILES), *Path("/etc").glob("java-*")}
    candidates |= {*_symlink_chain(Path(sys.executable))}
    paths: list[Path] = []
    for path in sorted(candidates):
        if os.access(path, os.F_OK) and not any(map(path.is_relative_to, paths)):
            paths.append(path)
    return [*map(str, paths)]


def _symlink_chain(path: Path) -> Iterator[Path]:
    """Each name that leads to the executable, so that code can run `python` too."""
    yield path
    while path.is_symlink():
        path = Path(os.path.normpath(path.parent / path.readlink()))
        yield path
