"""`local` and `unconfined`: the sandbox is a child process, running this same Python.

It is the Python that any virtual environment was made from, since code must not import what the
user has installed and the real container lacks.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ptc_runtime.libraries import CACHE_MOUNT, SYSTEM_PATH
from ptc_runtime.protocol import WORK_FOLDERS, RuntimeSettings
from ptc_sandbox.cache import cache_folder
from ptc_sandbox.errors import SandboxUnavailable
from ptc_sandbox.launcher import (
    ENVIRONMENT,
    Launcher,
    Limits,
    Link,
    bootstrap_arguments,
    bootstrap_payload,
)

_EXIT_SECONDS = 5
_PYTHON = Path(vars(sys)["_base_executable"]).resolve()

# Folders are named one by one, since a project may live in /usr/src.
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


class _ProcessLauncher(Launcher):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._cache = cache_folder()

    def launch_installer(self, *, network: bool = False) -> Link:
        self._make_cache()
        return _ProcessLink(self._settings({}, cache=str(self._cache)), {})

    def _make_cache(self) -> None:
        try:
            self._cache.mkdir(parents=True, exist_ok=True)
            if self._cache.stat().st_mode & 0o055 != 0o055:  # Root's sandboxes run as another user.
                self._cache.chmod(0o755)
        except OSError as error:
            reason = f"{self._cache}: {error.strerror}. Name another folder in PTC_EMULATOR_CACHE"
            raise SandboxUnavailable(reason) from error


class LocalLauncher(_ProcessLauncher):
    name = "local"

    def launch(self) -> "_ProcessLink":
        if sys.platform != "linux":
            raise SandboxUnavailable("it needs Linux")
        rlimits = {"RLIMIT_DATA": self.limits.memory_bytes}
        # Before Linux 5.14 this limit would count all of the user's processes, not the sandbox's.
        if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
            rlimits["RLIMIT_NPROC"] = self.limits.processes
        show = {path: path for path in _visible_paths()}
        with suppress(SandboxUnavailable):  # Code that needs no library can do without.
            self._make_cache()
            show[CACHE_MOUNT] = str(self._cache)
        settings = self._settings(rlimits, show=show)
        return _ProcessLink(settings, ENVIRONMENT | {"PATH": SYSTEM_PATH})

    def probe(self) -> None:
        """Raise `SandboxUnavailable` unless this machine lets a sandbox be set up."""
        link = self.launch()
        with link.socket, suppress(OSError):
            link.socket.sendall(bootstrap_payload(link.settings, role="probe"))
        complaint = link.destroy()
        if link.process.returncode != 0:
            raise SandboxUnavailable(complaint or "it did not start")


class UnconfinedLauncher(_ProcessLauncher):
    name = "unconfined"
    confined = False

    def launch(self) -> Link:
        if os.name != "posix":
            raise SandboxUnavailable("it needs Linux or macOS")
        root = Path(tempfile.mkdtemp(prefix="ptc-sandbox-"))
        for folder in WORK_FOLDERS:
            (root / folder).mkdir()
        rlimits = {"RLIMIT_DATA": self.limits.memory_bytes} if sys.platform == "linux" else {}
        settings = self._settings(rlimits, root=str(root), cache=str(self._cache))
        return _ProcessLink(settings, ENVIRONMENT | {"PATH": os.environ.get("PATH", SYSTEM_PATH)})


class _ProcessLink(Link):
    def __init__(self, settings: RuntimeSettings, environment: dict[str, str]) -> None:
        self.settings = settings
        if "LD_LIBRARY_PATH" in os.environ:  # Some builds find libpython no other way.
            environment["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"
        self.socket, theirs = socket.socketpair()
        try:
            self.process = subprocess.Popen(
                [_PYTHON, *bootstrap_arguments()],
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
            raise SandboxUnavailable(f"could not start {_PYTHON}: {error}") from error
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
        if (root := self.settings["root"]) == "/":
            return
        with suppress(RecursionError, OSError):
            for folder, _, _ in os.walk(root):
                Path(folder).chmod(0o700)  # The virtual environment is read-only.
        with suppress(RecursionError):
            shutil.rmtree(root, ignore_errors=True)


def _visible_paths() -> list[str]:
    """The system's programs and this Python's installation, outermost first, without overlap."""
    prefixes = {Path(prefix) for prefix in ("/", "/usr", "/usr/local", sys.base_prefix)}
    prefixes |= {prefix.resolve() for prefix in prefixes}
    candidates = {prefix / name for prefix in prefixes for name in _PROGRAM_FOLDERS}
    candidates |= {*map(Path, _SYSTEM_FILES), *Path("/etc").glob("java-*"), _PYTHON}
    paths: list[Path] = []
    for path in sorted(candidates):
        if os.access(path, os.F_OK) and not any(map(path.is_relative_to, paths)):
            paths.append(path)
    return [*map(str, paths)]
