"""Closes the ways out that no namespace covers, as Docker's profile does and Podman's does not.

The session keyring holds the user's credentials, a vsock reaches the hypervisor, and io_uring could
open one behind this filter's back. A new user namespace would give code capabilities.
"""

import ctypes
import errno
import os
import struct
import sys
from typing import NamedTuple

from ptc_runtime import linux


class _Machine(NamedTuple):
    architecture: int  # AUDIT_ARCH_*
    socket: int
    clone: int
    unshare: int
    denied: tuple[int, ...]  # add_key, request_key, keyctl, io_uring_setup


_MACHINES = {
    "x86_64": _Machine(0xC000003E, socket=41, clone=56, unshare=272, denied=(248, 249, 250, 425)),
    "aarch64": _Machine(0xC00000B7, socket=198, clone=220, unshare=97, denied=(217, 218, 219, 425)),
}
_CLONE3 = 435  # Its flags are out of a filter's sight. The C library falls back on clone.
_CLONE_NEWUSER = 1 << 28
_AF_VSOCK = 40
_FIRST_X32_CALL = 0x40000000  # Another set of numbers for the same calls.
_FILTER_MODE = 2

# Classic BPF over `struct seccomp_data`
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _DENY, _NO_SUCH_CALL = 0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS


def install_filter() -> None:
    if (machine := _MACHINES.get(os.uname().machine)) is None or sys.maxsize < 2**32:
        return
    program = [
        _instruction(_LOAD, _ARCHITECTURE),
        *_return_unless(_JUMP_IF_EQUAL, machine.architecture, _DENY),
        _instruction(_LOAD, _NUMBER),
        *_return_if(_JUMP_IF_AT_LEAST, _FIRST_X32_CALL, _DENY),
        *(step for call in machine.denied for step in _return_if(_JUMP_IF_EQUAL, call, _DENY)),
        *_return_if(_JUMP_IF_EQUAL, _CLONE3, _NO_SUCH_CALL),
        *_deny_by_argument(machine.socket, _JUMP_IF_EQUAL, _AF_VSOCK),
        *_deny_by_argument(machine.clone, _JUMP_IF_SET, _CLONE_NEWUSER),
        *_deny_by_argument(machine.unshare, _JUMP_IF_SET, _CLONE_NEWUSER),
        _instruction(_RETURN, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    linux.prctl(linux.Option.SET_SECCOMP, _FILTER_MODE, header)


def _deny_by_argument(call: int, test: int, operand: int) -> list[bytes]:
    check = [
        _instruction(_LOAD, _FIRST_ARGUMENT),
        *_return_if(test, operand, _DENY),
        _instruction(_RETURN, _ALLOW),
    ]
    return [_instruction(_JUMP_IF_EQUAL, call, skip_if_false=len(check)), *check]


def _return_if(test: int, operand: int, verdict: int) -> tuple[bytes, bytes]:
    return _instruction(test, operand, skip_if_false=1), _instruction(_RETURN, verdict)


def _return_unless(test: int, operand: int, verdict: int) -> tuple[bytes, bytes]:
    return _instruction(test, operand, skip_if_true=1), _instruction(_RETURN, verdict)


def _instruction(code: int, operand: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, operand)
