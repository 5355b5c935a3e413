"""Installing the real container's libraries into the cache, when code first needs them."""

import asyncio
import shlex
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from ptc_runtime.libraries import PROGRAMS, with_dependencies
from ptc_runtime.pins import PINS
from ptc_runtime.protocol import CHUNK_BYTES, Op
from ptc_sandbox import wheels
from ptc_sandbox.connection import SandboxConnection
from ptc_sandbox.errors import NotInstalled, SandboxLost, SandboxUnavailable
from ptc_sandbox.image import BASE_IMAGE, RUNTIME_IMAGE
from ptc_sandbox.launcher import Launcher, bootstrap_payload

LIBRARIES = tuple(PINS)
"""All that can be installed: the documented libraries, and what they depend on."""

_INSTALL_SECONDS = 3600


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

    async def install(self, names: Collection[str]) -> None:
        """Install these and their dependencies, or raise `NotInstalled`.

        If this is cancelled the install goes on, for the sake of a client that will try again.
        """
        if unobtainable := [name for name in names if name not in PINS]:
            raise NotInstalled(self._how_to_get(unobtainable[0]))
        if self.offline:
            raise self._failure(names, "--offline forbids it")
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
        async with self._one_at_a_time:
            with ThreadPoolExecutor(1, thread_name_prefix="ptc-installer") as thread:
                opening = asyncio.create_task(
                    SandboxConnection.open(self.launcher, thread, installer=True)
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
        subject, wanted = _listed(names), with_dependencies(names)
        found = (await installer.ask(Op.MISSING, names=wanted, wait=False)).fields()
        if found["names"] and not found["locked"]:
            self._progress(f"Installing {subject}: waiting for another emulator's install")
            answer = await installer.ask(
                Op.MISSING, within=_INSTALL_SECONDS, names=wanted, wait=True
            )
            found = answer.fields()
        if not (missing := found["names"]):
            return
        started = time.monotonic()
        self._progress(f"Installing {subject}, once: downloading {', '.join(missing)}")
        platform = found["platform"] if self.launcher.image else None
        with tempfile.TemporaryDirectory(prefix="ptc-wheels-") as folder:
            downloaded = await wheels.download(missing, platform, Path(folder))
            megabytes = sum(wheel.stat().st_size for wheel in downloaded.values()) / 1e6
            self._progress(f"Installing {subject}: unpacking and compiling {megabytes:.1f} MB")
            for name, wheel in downloaded.items():
                with wheel.open("rb") as file:
                    while chunk := file.read(CHUNK_BYTES):
                        await installer.ask(Op.WRITE, chunk, name=name)
        await installer.ask(Op.INSTALL, within=_INSTALL_SECONDS)
        self._progress(f"Installed {subject} in {time.monotonic() - started:.0f} s")

    def _failure(self, names: Iterable[str], cause: str) -> NotInstalled:
        command = ["ptc-emulator", "libraries", "install", "--sandbox", self.launcher.name]
        if self._custom_image:
            command += ["--image", self._custom_image]
        return NotInstalled(
            f"the real container has {_listed(names)}, which could not be installed here: {cause}. "
            f"With a network, run `{shlex.join(command)}`."
        )

    def _how_to_get(self, name: str) -> str:
        """For a program, or a library that has no wheel."""
        lack = f"the real container has {name}, which this sandbox lacks."
        if not self.launcher.image and name in PROGRAMS:
            return (
                f"{lack} Run `sudo apt-get install {PROGRAMS[name]}`, or the like for your system."
            )
        command = ["ptc-emulator", "image", "build"]
        if name == "wkhtmltopdf":  # Debian 13 does not package it.
            command += ["--base-image", f"{BASE_IMAGE}-bookworm"]
        elif self._custom_image:
            command += ["--base-image", self._custom_image]
        then = " without --image" if self.launcher.image else " with --sandbox docker"
        return f"{lack} Run `{shlex.join(command)}`, then start the emulator again{then}."

    @property
    def _custom_image(self) -> str | None:
        image = self.launcher.image
        return None if image in (BASE_IMAGE, RUNTIME_IMAGE) else image


def _listed(names: Iterable[str]) -> str:
    *first, last = sorted(names)
    if len(first) > 3:
        return f"{len(first) + 1} libraries"
    return f"{', '.join(first)} and {last}" if first else last
