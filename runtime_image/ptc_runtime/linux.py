"""The Linux system calls that `os` lacks."""

import ctypes
import io
import os
import re
import sys
from enum import IntEnum
from typing import NamedTuple

AVAILABLE = sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)
MFD_CLOEXEC = 1
_M_PERTURB = -6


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


class _Zeros(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char * 32_768),)


def overwrite_scratch_space() -> None:
    """Clear the vector registers that copies use, and the stack that signals save them on."""
    zeros = _Zeros()
    for size in (128, 512, 2000):  # The C library picks its registers by size.
        ctypes.memmove(ctypes.byref(zeros), bytes(size), size)
    _libc.getpid(zeros)  # An argument passed by value is copied to the stack.


def stop_overwriting_freed_memory() -> None:
    """Undo the costly part of `FORGETFUL_HEAP`, which only glibc has."""
    if hasattr(_libc, "mallopt"):
        _libc.mallopt(_M_PERTURB, 0)
