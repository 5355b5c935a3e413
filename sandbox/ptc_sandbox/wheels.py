"""Downloading the pinned wheels, with the host's pip and so with its index, proxy and cache."""

import asyncio
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ptc_runtime.pins import PINS

_OLDEST_GLIBC = 17
_PLATFORM = re.compile(
    r"cp3(?P<minor>\d+)(?P<flags>\w*)-(?P<machine>\w+)-(glibc2\.(?P<glibc>\d+))?"
)

# The user's settings for their own installs, which would refuse this list.
_OVERRIDES = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
}


class DownloadFailed(Exception):
    """Holds what pip gave as the cause."""


async def download(names: Sequence[str], platform: str | None, folder: Path) -> dict[str, Path]:
    """Fetch each library's wheel for a Linux `platform`, or else for this very Python."""
    command = [
        *(sys.executable, "-P", "-m", "pip", "download", "--dest", str(folder)),
        *("--no-deps", "--only-binary=:all:", "--retries=1"),
        *("--quiet", "--no-input", "--no-color", "--disable-pip-version-check"),
        *(_platform_options(platform) if platform else ()),
        *(f"{name}=={PINS[name][0]}" for name in names),
    ]
    status, output = await _run(command)
    if status:
        raise DownloadFailed(_cause(output))
    return {_library_of(wheel): wheel for wheel in folder.glob("*.whl")}  # noqa: ASYNC240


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


async def _run(command: list[str]) -> tuple[int, str]:
    """In a thread, since not every event loop on Windows can start a process."""
    process = subprocess.Popen(  # noqa: ASYNC220
        command,
        env=os.environ | _OVERRIDES,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        output, _ = await asyncio.to_thread(process.communicate)
    finally:
        process.kill()
    return process.wait(), output.decode(errors="replace")


def _cause(output: str) -> str:
    """Without a network pip's last words are that no version matches, which would mislead."""
    if "Retrying (" in output:
        return "pip could not reach the package index"
    lines = output.strip().splitlines() or ["it gave no reason"]
    last = re.sub(r"://[^/\s]*@", "://", lines[-1])  # A URL may hold a password.
    return f"pip failed ({last.removeprefix('ERROR: ')})"


def _library_of(wheel: Path) -> str:
    return re.sub(r"[_.]", "-", wheel.name.partition("-")[0].lower())
