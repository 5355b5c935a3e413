"""Installing the real container's libraries and programs into the cache, on first use."""

import asyncio
import os
import shlex
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ptc_runtime.libraries import PROGRAMS, UNPACKED_PROGRAMS, with_dependencies
from ptc_runtime.pins import PINS
from ptc_runtime.protocol import CHUNK_BYTES, Frame, Op
from ptc_sandbox import wheels
from ptc_sandbox.cache import archive_folder
from ptc_sandbox.connection import SandboxConnection
from ptc_sandbox.errors import NotInstalled, SandboxLost, SandboxUnavailable
from ptc_sandbox.image import BASE_IMAGE, RUNTIME_IMAGE
from ptc_sandbox.launcher import Launcher, bootstrap_payload

LIBRARIES = tuple(PINS)
"""The libraries that can be installed: the real container's, and what they depend on."""
INSTALLABLE_PROGRAMS = tuple(UNPACKED_PROGRAMS)
"""The programs that can be installed, on a system that has `apt-get`."""

_INSTALL_SECONDS = 3600
_OFFLINE = "--offline forbids it"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")


class Installer:
    """Fills the cache of one launcher. `progress` hears of each install, line by line."""

    def __init__(
        self,
        launcher: Launcher,
        *,
        offline: bool = False,
        progress: Callable[[str], None] = lambda line: None,
    ) -> None:
        self.offline = offline
        self.present: set[str] = set()
        """Libraries that a sandbox has been seen to have."""
        self.launcher = launcher
        self._progress = progress
        self._installs: dict[frozenset[str], asyncio.Task[None]] = {}
        self._one_at_a_time = asyncio.Lock()
        self._compiling = False
        self._archive_folder = archive_folder()

    async def install(self, names: Collection[str]) -> None:
        """Install these and their dependencies, or raise `NotInstalled`.

        If this is cancelled the install goes on, for the sake of a client that will try again.
        """
        if unobtainable := [name for name in names if name not in (*PINS, *UNPACKED_PROGRAMS)]:
            lack = f"the real container has {unobtainable[0]}, which this sandbox lacks."
            raise NotInstalled(f"{lack} {self._other_way(unobtainable[0])}")
        if self.offline and not self._archives:
            raise self._failure(names, _OFFLINE)
        key = frozenset(names)
        if key not in self._installs:
            self._installs[key] = asyncio.create_task(self._install(sorted(key)))
            self._installs[key].add_done_callback(lambda _: self._forget(key))
        await asyncio.wait([install := self._installs[key]])
        if install.cancelled():
            raise SandboxLost("the pool was closed during an install")
        install.result()

    def compile_standard_library(self) -> None:
        """Start on its bytecode in the background. Sandboxes work without, only more slowly."""

        def compile_all() -> None:
            with suppress(OSError, SandboxUnavailable):
                link = self.launcher.launch_installer()
                with link.socket, suppress(OSError):
                    link.socket.settimeout(None)
                    link.socket.sendall(bootstrap_payload(link.settings, role="compiler"))
                    while link.socket.recv(CHUNK_BYTES):
                        pass
                link.destroy()

        if not self._compiling:
            self._compiling = True
            threading.Thread(target=compile_all, name="ptc-bytecode", daemon=True).start()

    async def aclose(self) -> None:
        for install in self._installs.values():
            install.cancel()
        await asyncio.gather(*self._installs.values(), return_exceptions=True)

    def _forget(self, key: frozenset[str]) -> None:
        if not (install := self._installs.pop(key)).cancelled():
            install.exception()  # Nobody may be waiting any more, and asyncio would log it.

    async def _install(self, names: list[str]) -> None:
        network = not self.offline and any(name in PROGRAMS for name in names)  # For apt-get.
        async with self._one_at_a_time:
            with ThreadPoolExecutor(1, thread_name_prefix="ptc-installer") as thread:
                opening = asyncio.create_task(
                    SandboxConnection.open(self.launcher, thread, installer=True, network=network)
                )
                try:
                    await self._fill_cache(await asyncio.shield(opening), names)
                    return
                except (OSError, SandboxLost, SandboxUnavailable, wheels.DownloadFailed) as error:
                    cause = str(error)
                finally:
                    last_words = ""
                    with suppress(SandboxUnavailable):
                        last_words = await (await opening).destroy()
        raise self._failure(names, last_words.rpartition("\n")[2] or cause)

    async def _fill_cache(self, installer: SandboxConnection, names: list[str]) -> None:
        libraries = [name for name in names if name in PINS]
        wanted = [*with_dependencies(libraries), *(name for name in names if name in PROGRAMS)]
        required = {*names, *with_dependencies(libraries, optional=False)}
        subject = _listed(names)
        found = await _missing(installer, wanted, wait=False)
        if (found["names"] or self._archives) and not found["locked"]:
            self._progress(f"Installing {subject}: waiting for another emulator's install")
            found = await _missing(installer, wanted)
        archives = {
            name: self._archives / found["archives"][name] for name in wanted if self._archives
        }
        if kept := {archives[name]: name for name in found["names"] if _exists(archives.get(name))}:
            self._progress(f"Installing {subject} from {self._archives}")
            await _send(installer, {f"{name}.tar": path for path, name in kept.items()})
            await _unpack(installer)
            found = await _missing(installer, wanted)
        if self.offline and required.intersection(found["names"]):
            raise self._failure(names, _OFFLINE)
        lacking = found["names"]
        if found["names"] and not self.offline:
            lacking = await self._download(installer, names, found["names"], found["platform"])
        for path, name in {path: name for name, path in archives.items()}.items():
            if name not in lacking and (name in found["names"] or not _exists(path)):
                await self._keep_archive(installer, name, path)
        if no_wheel := [name for name in lacking if name in required]:
            raise self._no_wheel(no_wheel, found["platform"])

    async def _download(
        self, installer: SandboxConnection, names: list[str], missing: list[str], platform: str
    ) -> list[str]:
        """Install what is missing for `names`, and return the libraries that have no wheel."""
        subject, started = _listed(names), time.monotonic()
        self._progress(f"Installing {subject}, once: downloading {', '.join(missing)}")
        no_wheel = []
        if libraries := [name for name in missing if name in PINS]:
            async with wheels.download(libraries, platform if self.launcher.image else None) as got:
                megabytes = sum(wheel.stat().st_size for wheel in got.values()) / 1e6
                self._progress(f"Installing {subject}: unpacking and compiling {megabytes:.1f} MB")
                await _send(installer, {f"{name}.whl": wheel for name, wheel in got.items()})
            no_wheel = [name for name in libraries if name not in got]
        programs = [name for name in missing if name in PROGRAMS]
        if failure := await _unpack(installer, programs, no_wheel):
            raise NotInstalled(
                f"the real container has {_listed(programs)}, which could not be installed here: "
                f"{failure}. {self._other_way(programs[0])}"
            )
        without = f", without {_listed(no_wheel)} (no wheel for {platform})" if no_wheel else ""
        self._progress(f"Installed {subject} in {time.monotonic() - started:.0f} s{without}")
        return no_wheel

    async def _keep_archive(self, installer: SandboxConnection, name: str, path: Path) -> None:
        """Copy a folder out of the volume. If that fails, the library is installed all the same."""
        partial = path.with_suffix(".partial")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                while chunk := (await _ask(installer, Op.READ, name=name, offset=file.tell())).body:
                    file.write(chunk)
            partial.replace(path)
        except OSError as error:
            self._progress(f"Could not keep a copy of {name} in {path.parent}: {error.strerror}")

    @property
    def _archives(self) -> Path | None:
        """Only an image's cache is a volume. The others are in that folder already."""
        return self._archive_folder if self.launcher.image else None

    def _failure(self, names: Iterable[str], cause: str) -> NotInstalled:
        command = ["ptc-emulator", "libraries", "install", "--sandbox", self.launcher.name]
        if self._custom_image:
            command += ["--image", self._custom_image]
        return NotInstalled(
            f"the real container has {_listed(names)}, which could not be installed here: {cause}. "
            f"With a network, run `{shlex.join(command)}`."
        )

    def _no_wheel(self, names: list[str], platform: str) -> NotInstalled:
        pins = ", ".join(f"{name} {PINS[name].version}" for name in names)
        return NotInstalled(
            f"the real container has {_listed(names)}, but the package index has no wheel of "
            f"{pins} for {platform}. The other libraries were installed. Use an index that has it, "
            f"or `--sandbox docker --image {BASE_IMAGE}`, for which wheels are published."
        )

    def _other_way(self, name: str) -> str:
        """How to get a program or a library that the cache can't have."""
        if not self.launcher.image and name in PROGRAMS:
            return f"Run `sudo apt-get install {PROGRAMS[name]}`, or the like for your system."
        command = ["ptc-emulator", "image", "build"]
        if name == "wkhtmltopdf":  # Debian 13 does not package it.
            command += ["--base-image", f"{BASE_IMAGE}-bookworm"]
        elif self._custom_image:
            command += ["--base-image", self._custom_image]
        then = " without --image" if self.launcher.image else " with --sandbox docker"
        return f"Run `{shlex.join(command)}`, then start the emulator again{then}."

    @property
    def _custom_image(self) -> str | None:
        image = self.launcher.image
        return None if image in (BASE_IMAGE, RUNTIME_IMAGE) else image


async def _ask(installer: SandboxConnection, op: Op, **fields: Any) -> Frame:
    return await installer.ask(op, within=_INSTALL_SECONDS, **fields)


async def _missing(
    installer: SandboxConnection, names: list[str], *, wait: bool = True
) -> dict[str, Any]:
    return (await _ask(installer, Op.MISSING, names=names, wait=wait)).fields()


async def _send(installer: SandboxConnection, files: dict[str, Path]) -> None:
    for name, path in files.items():
        with path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                await installer.ask(Op.WRITE, chunk, file=name)


async def _unpack(
    installer: SandboxConnection, programs: Iterable[str] = (), no_wheel: Iterable[str] = ()
) -> str | None:
    """Have it install the files sent, and these programs. Return why the programs failed, if so."""
    proxies = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in _PROXIES}
    proxies = {name: value for name, value in proxies.items() if value}
    fields = {"programs": [*programs], "no_wheel": [*no_wheel], "proxies": proxies}
    return (await _ask(installer, Op.INSTALL, **fields)).fields().get("failure")


def _exists(archive: Path | None) -> bool:
    return archive is not None and archive.is_file()


def _listed(names: Iterable[str]) -> str:
    *first, last = sorted(names)
    if len(first) > 3:
        return f"{len(first) + 1} {'programs' if last in PROGRAMS else 'libraries'}"
    return f"{', '.join(first)} and {last}" if first else last
