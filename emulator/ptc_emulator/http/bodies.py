"""Reading a request's headers, and its body within limits."""

import re

from starlette.requests import ClientDisconnect, Request

from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.errors import UsageError

MAX_BODY_BYTES = 128 << 20
# Three bytes of JSON can become a hundred in memory, so size alone is not enough of a limit.
MAX_VALUES = 4_000_000

# A megabyte, or a little more so as not to end inside an escape.
_PIECE = re.compile(rb".{1,1048576}(?:(?<=\\)\\*+.)?", re.DOTALL)


def _refuse_if_longer(size: int, limit: int) -> None:
    if size > limit:
        raise RuleError(Violation("body-too-large", megabytes=limit >> 20))


def header(request: Request, name: bytes) -> str:
    """Its first value, or an empty one. `request.headers` raises an exception for each miss."""
    for key, value in request.scope["headers"]:
        if key == name:
            return str(value, "latin-1")
    return ""


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    _refuse_if_longer(int(header(request, b"content-length") or 0), limit)
    chunks, size, has_more = [], 0, True
    while has_more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        _refuse_if_longer(size := size + len(chunks[-1]), limit)
        has_more = message.get("more_body", False)
    body = b"".join(chunks)
    if size > MAX_VALUES and _separators(body) > MAX_VALUES and _is_crowded(body):
        raise UsageError(f"a request may hold at most {MAX_VALUES:,} JSON values.", 413)
    request.scope["body"] = body
    return body


def _is_crowded(body: bytes) -> bool:
    """Counts again, leaving out what is inside strings."""
    values = in_string = 0
    for piece in _PIECE.finditer(body):
        parts = piece[0].replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')
        values += _separators(b"".join(parts[in_string::2]))
        if values > MAX_VALUES:
            return True
        in_string = (in_string + len(parts) - 1) % 2
    return False


def _separators(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")
