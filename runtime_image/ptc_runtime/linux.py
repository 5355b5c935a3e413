"""The Linux system calls that `os` lacks."""

import ctypes
import io
import os
import re
import signal
import sys
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

AVAILABLE = sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)
MFD_CLOEXEC = 1
KILLED_FIRST = 1000


class Option(IntEnum):
    """The first argument of prctl(2)."""

    SET_PDEATHSIG = 1
    SET_DUMPABLE = 4
    SET_SECCOMP = 22
    SET_CHILD_SUBREAPER = 36
    SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: int | str | bytes | None) -> int:
    """Call a function of the C library, raising `OSError` if it fails."""
    converted = [
        ctypes.c_long(item) if isinstance(item, int) else item and os.fsencode(item)
        for item in arguments
    ]
    result: int = getattr(_libc, function)(*converted)
    if result == -1:
        number = ctypes.get_errno()
        subject = " ".join([function, *(item for item in arguments if isinstance(item, str))])
        raise OSError(number, f"{subject}: {os.strerror(number)}")
    return result


def prctl(option: Option, value: int, data: bytes | None = None) -> None:
    call("prctl", option, value, data, 0, 0)


def read_table(path: str) -> bytes:
    """A file of the system's. Empty if the kernel lacks it, or its process is hidden or gone."""
    try:
        with io.FileIO(path) as table:
            return table.readall()
    except OSError:
        return b""


class Mount(NamedTuple):
    path: str
    filesystem: str


def mounts() -> list[Mount]:
    """The mount that shows at each mount point."""
    filesystems = {}
    for line in read_table("/proc/self/mounts").splitlines():
        _, escaped, filesystem, *_ = line.split(b" ")
        path = re.sub(rb"\\(\d{3})", lambda match: bytes([int(match[1], 8)]), escaped)
        filesystems[os.fsdecode(path)] = filesystem.decode()
    return [Mount(*each) for each in filesystems.items() if os.access(each[0], os.F_OK)]


def set_dumpable(dumpable: bool) -> None:
    """Whether other processes of the same user may reach this one's memory and descriptors."""
    if AVAILABLE:
        prctl(Option.SET_DUMPABLE, dumpable)


def die_with_parent() -> None:
    if AVAILABLE:
        prctl(Option.SET_PDEATHSIG, signal.SIGKILL)


def set_oom_score(score: int) -> None:
    """When memory runs out, the kernel kills those with high scores. Only the dumpable set one."""
    with suppress(OSError):
        file = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
        os.write(file, b"%d" % score)
        os.close(file)
