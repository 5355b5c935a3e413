"""The Linux system calls that `os` lacks."""

import ctypes
import os
import sys
from enum import IntEnum

AVAILABLE = sys.platform == "linux"

_libc = ctypes.CDLL(None, use_errno=True)


class Option(IntEnum):
    """The first argument of prctl(2)."""

    SET_PDEATHSIG = 1
    SET_DUMPABLE = 4
    SET_SECCOMP = 22
    SET_CHILD_SUBREAPER = 36
    SET_NO_NEW_PRIVS = 38


def call(function: str, *arguments: int | str | bytes | None) -> None:
    """Call a function of the C library, raising `OSError` if it fails."""
    converted = [
        ctypes.c_long(item) if isinstance(item, int) else item and os.fsencode(item)
        for item in arguments
    ]
    if getattr(_libc, function)(*converted) == -1:
        number = ctypes.get_errno()
        subject = " ".join([function, *(item for item in arguments if isinstance(item, str))])
        raise OSError(number, f"{subject}: {os.strerror(number)}")


def prctl(option: Option, value: int, data: bytes | None = None) -> None:
    call("prctl", option, value, data, 0, 0)
