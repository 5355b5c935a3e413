"""Downloading the pinned wheels, with the host's pip and so with its index, proxy and cache."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from ptc_runtime.pins import PINS
from ptc_sandbox import uv_settings

_PIP = (sys.executable, "-P", "-m", "pip")
_OLDEST_GLIBC = 17
_PLATFORM = re.compile(
    r"cp3(?P<minor>\d+)(?P<flags>\w*)-(?P<machine>\w+)-(glibc2\.(?P<glibc>\d+))?"
)
_NO_MATCH = re.compile(r"No matching distribution found for ([\w-]+)==")
_NOT_FETCHED = re.compile(r"Could not fetch URL (\w+://[^/\s]*)\S* (?!404 )(.*)")
_FOLDER_PREFIX = "ptc-wheels-"
_ABANDONED_SECONDS = 86_400

# The user's settings for their own installs, which would refuse this list.
_OVERRIDES = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
}

# When its input ends, as it does however the emulator dies, this ends the pip that is running and
# removes the folder. Each line of input is the pid of a new pip, or empty when that has ended.
_CLEANER = """\
import contextlib, os, shutil, sys
*_, pid = "", *sys.stdin
with contextlib.suppress(OSError, ValueError):
    os.kill(int(pid), 9)
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


class DownloadFailed(Exception):
    """Holds the cause, as a clause."""


@asynccontextmanager
async def download(names: Sequence[str], platform: str | None) -> AsyncIterator[dict[str, Path]]:
    """Fetch each library's wheel for a Linux `platform`, or else for this very Python.

    A library that has no such wheel is left out. The files last as long as the context.
    """
    pip = _Pip()
    try:
        await pip.allow_keyring()
        wanted = [*names]
        while wanted and (no_wheel := await pip.download(wanted, platform)):
            wanted.remove(no_wheel)
        yield {_library_of(wheel): wheel for wheel in pip.folder.glob("*.whl")}
    finally:
        pip.close()


class _Pip:
    """Runs pip with a folder of its own, for its temporary files too."""

    def __init__(self) -> None:
        _remove_abandoned_folders()
        settings = uv_settings.for_pip()
        self.folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX))
        self._environment = os.environ | settings | _OVERRIDES | {"TMPDIR": str(self.folder)}
        self._cleaner = subprocess.Popen(
            [sys.executable, "-ISc", _CLEANER, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def close(self) -> None:
        self._cleaner.communicate()

    async def allow_keyring(self) -> None:
        """Where it may not prompt, pip asks a keyring only if it is told which."""
        provider = "import" if find_spec("keyring") else shutil.which("keyring") and "subprocess"
        if provider:
            _, settings = await self._run("config", "list")
            if not re.search(r"\.keyring-provider='(?!auto)", settings):
                self._environment["PIP_KEYRING_PROVIDER"] = provider

    async def download(self, names: Sequence[str], platform: str | None) -> str | None:
        """Return the first library that has no wheel, or None once all are downloaded."""
        (log := self.folder / "pip.log").write_bytes(b"")
        status, output = await self._run(
            *("download", "--dest", str(self.folder), "--log", str(log)),
            *("--no-deps", "--only-binary=:all:", "--retries=1"),
            *("--quiet", "--no-input", "--no-color", "--disable-pip-version-check"),
            *(_platform_options(platform) if platform else ()),
            *(f"{name}=={PINS[name].version}" for name in names),
        )
        if not status:
            return None
        # pip ends with "no matching distribution" whatever kept it from reading the index.
        if (no_match := _NO_MATCH.search(output)) and no_match[1] in names:
            attempt = log.read_text("utf-8", "replace").rpartition("location(s) to search")[2]
            if not (failure := _NOT_FETCHED.search(attempt)):
                return no_match[1]
            raise DownloadFailed(_without_passwords(_why_not_fetched(*failure.groups())))
        last = (output.strip().splitlines() or ["it gave no reason"])[-1]
        raise DownloadFailed(_without_passwords(f"pip failed ({last.removeprefix('ERROR: ')})"))

    async def _run(self, *arguments: str) -> tuple[int, str]:
        """In a thread, since not every event loop on Windows can start a process."""
        process = subprocess.Popen(  # noqa: ASYNC220
            [*_PIP, *arguments],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert self._cleaner.stdin
        try:
            self._cleaner.stdin.write(b"%d\n" % process.pid)
            output, _ = await asyncio.to_thread(process.communicate)
        finally:
            process.kill()
            self._cleaner.stdin.write(b"\n")
        return process.wait(), output.decode(errors="replace")


def _remove_abandoned_folders() -> None:
    """Those of a download that was killed together with its cleaner."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)


def _platform_options(platform: str) -> list[str]:
    parts = _PLATFORM.match(platform)
    assert parts, platform
    if parts["glibc"]:
        versions = range(int(parts["glibc"]), _OLDEST_GLIBC - 1, -1)
        systems = [*(f"manylinux_2_{minor}" for minor in versions), "manylinux2014"]
    else:
        systems = ["musllinux_1_2", "musllinux_1_1"]
    return [
        "--implementation=cp",
        f"--python-version=3.{parts['minor']}",
        f"--abi=cp3{parts['minor']}{parts['flags']}",
        *(f"--platform={system}_{parts['machine']}" for system in systems),
    ]


def _why_not_fetched(index: str, reason: str) -> str:
    if reason.startswith(("401", "403")):
        return (
            f"the package index {index} answered {reason[:3]}, so it wants other credentials. "
            "Give them in the index's URL, in ~/.netrc or through a keyring"
        )
    if status := re.match(r"\d{3}\b|.*too many (\d{3})", reason):
        return f"the package index {index} answered {status[1] or status[0]}"
    if "certificate" in reason:
        return f"the certificate of the package index {index} is not trusted. Set PIP_CERT"
    return f"pip could not reach the package index {index}"


def _without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s]*@", "://", text)


def _library_of(wheel: Path) -> str:
    return re.sub(r"[_.]", "-", wheel.name.partition("-")[0].lower())
