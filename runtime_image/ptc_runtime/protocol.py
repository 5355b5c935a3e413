"""Everything that the host, the supervisor and the interpreter agree on. No I/O happens here.

The host asks and the sandbox answers: one frame each way. An answer repeats its request's id, so
the host may abandon a request at any time and ignore what comes of it.

    request      fields                  body              answer
    (the payload that `bootstrap` reads, as request 0)     READY (wants_bytecode)
    PING, SCRUB                                            READY
    RUN_PYTHON   fresh, live, preload    a `CellSource`    SUSPENDED or FINISHED
    RESUME       sizes                   the results       SUSPENDED or FINISHED
    TIME_OUT     seconds                                   FINISHED
    CONTINUE                                               as the request that got NEEDS
    ABORT        reason                                    FINISHED
    RUN_BASH     command, live                             FINISHED
    READ         path, offset                              FILE (a chunk as body) or FILE_PROBLEM
    WRITE        path, append            a chunk           FILE (existed) or FILE_PROBLEM
    MISSING      names                                     READY (names)

An execution that reaches for a library or a program that the sandbox lacks is stopped, and answers
NEEDS (names). The host installs them and sends CONTINUE, or else ABORT.

While a `live` execution runs, OUTPUT frames come ahead of its answers, with what it has printed.

The supervisor and the interpreter use the same frames for the requests that concern a cell.
"""

import json
import math
import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum, auto
from typing import Any, Literal, NamedTuple, Self, TypedDict

CHUNK_BYTES = 1 << 20
"""The most that one READ or WRITE carries. A shorter answer to READ ends the file."""

MAX_BATCH_BYTES = 32 << 20
"""The most that the calls of one suspension may take up as JSON."""

LIVE_OUTPUT_BYTES = 1 << 20
"""How much of each stream of one execution is also sent in OUTPUT frames."""

MAX_INPUT_DEPTH = 100

_MAGIC = b"\xf5ptc"  # Never valid UTF-8, so stray text is noticed at its first byte.
_HEADER = struct.Struct("!4sBIII")  # magic, op, request id, size of the head, size of the body
_INTEGERS = range(-(2**63), 2**64)


class ProtocolError(Exception):
    """The other end sent something that this protocol does not allow."""


class Op(IntEnum):
    PING = auto()
    SCRUB = auto()
    RUN_PYTHON = auto()
    RESUME = auto()
    TIME_OUT = auto()
    CONTINUE = auto()
    ABORT = auto()
    RUN_BASH = auto()
    READ = auto()
    WRITE = auto()
    MISSING = auto()
    INSTALL = auto()  # Only for an installer.

    READY = auto()
    OUTPUT = auto()
    SUSPENDED = auto()
    NEEDS = auto()
    FINISHED = auto()
    FILE = auto()
    FILE_PROBLEM = auto()


Role = Literal["supervisor", "probe", "template", "installer", "compiler"]
"""What a process that `bootstrap` starts is to be."""


class RuntimeSettings(TypedDict):
    """What a launcher tells the supervisor about the place where it runs."""

    root: str  # Holds the `WORK_FOLDERS`. If it is not "/", it is removed at the end.
    confined: bool  # The supervisor is pid 1 of namespaces that hold nothing but the sandbox.
    show: dict[str, str] | None  # If given, the runtime makes those namespaces. Path: its source.
    cache: str  # Of installed libraries.
    site_packages: bool  # Code may import what is installed in this Python.
    cell_seconds: float
    output_bytes: int
    memory_bytes: int
    disk_bytes: int
    rlimits: dict[str, int]


WAIT_STATUS = struct.Struct("i")
"""How a template tells the supervisor that its fork has ended."""

WORK_FOLDERS = ("tmp", "files", "workspace", "skills")
MAX_FILES = 20_000
"""The most files and folders in each work folder."""

NOBODY = 65534
"""The user and group of a confined sandbox."""


class CellSource(TypedDict):
    code: str
    filename: str
    stubs: dict[str, tuple[str, tuple[str, ...]]]  # identifier: (tool name, parameters)


class Mistakes(TypedDict):
    """What a cell did wrong without failing. It comes with FINISHED."""

    unawaited: list[str]  # Tools, and async functions of its own, that it called but never ran.
    crashes: list[str]  # A line for each thread or task whose exception nothing received.
    loose_calls: list[str]  # Tools that it called with anything but one dict.


class Frame(NamedTuple):
    """A head of JSON fields and a body of bytes. Both stay unparsed until someone needs them."""

    op: Op
    request_id: int
    head: bytes = b"{}"
    body: bytes = b""

    @classmethod
    def of(cls, op: Op, request_id: int, body: bytes = b"", /, **fields: object) -> Self:
        return cls(op, request_id, json.dumps(fields).encode(), body)

    def fields(self) -> dict[str, Any]:
        try:
            fields = json.loads(self.head)
        except (ValueError, RecursionError) as error:
            raise ProtocolError(f"the fields of {self.op.name} are not JSON") from error
        if not isinstance(fields, dict):
            raise ProtocolError(f"the fields of {self.op.name} are not an object")
        return fields

    def encode(self) -> bytes:
        header = _HEADER.pack(_MAGIC, self.op, self.request_id, len(self.head), len(self.body))
        return b"".join((header, self.head, self.body))


class FrameParser:
    """Cuts a byte stream into frames, holding no more than one frame of a bounded size."""

    def __init__(self, max_bytes: float = math.inf) -> None:
        self._max_bytes = max_bytes
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._buffer += data
        return iter(self._take, None)

    def _take(self) -> Frame | None:
        buffer = self._buffer
        if not _MAGIC.startswith(buffer[: len(_MAGIC)]):
            raise ProtocolError("stray bytes where a frame should start")
        if len(buffer) < _HEADER.size:
            return None
        _, code, request_id, head_size, body_size = _HEADER.unpack_from(buffer)
        try:
            op = Op(code)
        except ValueError:
            raise ProtocolError(f"a frame of unknown type {code}") from None
        if head_size + body_size > self._max_bytes:
            raise ProtocolError(f"a frame of more than {self._max_bytes} bytes")
        body_start = _HEADER.size + head_size
        end = body_start + body_size
        if len(buffer) < end:
            return None
        with memoryview(buffer) as view:
            head, body = bytes(view[_HEADER.size : body_start]), bytes(view[body_start:end])
        del buffer[:end]
        return Frame(op, request_id, head, body)


def pack_results(results: Mapping[int, str]) -> tuple[list[tuple[int, int]], bytes]:
    """Each result's id and size, and their bytes end to end. Large ones are slow as JSON."""
    encoded = {call_id: text.encode(errors="surrogatepass") for call_id, text in results.items()}
    return [(call_id, len(data)) for call_id, data in encoded.items()], b"".join(encoded.values())


def unpack_results(resume: Frame) -> Iterator[tuple[int, str]]:
    start = 0
    for call_id, size in resume.fields()["sizes"]:
        yield call_id, resume.body[start : start + size].decode(errors="surrogatepass")
        start += size


def check_input(value: object, depth: int = 0) -> None:
    """Raise `ValueError` unless a decoded tool input is JSON that any parser would accept."""
    if isinstance(value, str):
        if not value.isascii():
            value.encode()  # Refuses lone surrogates.
    elif isinstance(value, dict | list):
        if depth >= MAX_INPUT_DEPTH:
            raise ValueError(f"a tool's input may nest {MAX_INPUT_DEPTH} levels deep at most")
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_input(item, depth + 1)
    elif isinstance(value, int) and value not in _INTEGERS:
        raise ValueError("integers in a tool's input must fit in 64 bits")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not valid in JSON")
