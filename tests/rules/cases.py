"""How a case is written, and the pieces that many of them share."""

import base64
import struct
from collections.abc import Callable
from typing import NamedTuple

from tests.support.agents import CODE, Chat, assistant, post, tool, user

OURS = " (ptc-emulator's wording)"
NEW_VERSION = {"anthropic-version": "2026-10-21"}
MARKER = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "ask", "input": {}}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
FILTERED_SEARCH = {"type": "web_search_20260209", "name": "web_search"}
SEARCH_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
CODE_CALL = SEARCH_CALL | {"name": "code_execution", "input": {"code": "pass"}}
FROM_CODE = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_1"}}


class Case(NamedTuple):
    rule: str  # Its id, or `id/cause`.
    message: str  # `<id>` stands for an id that the server made up, and `<more>` for the rest.
    send: Callable  # From an emulator to the response that is refused.
    status: int
    when_allowed: int  # The status with the rule off. 422 is for what the emulator can't run.


def case(rule, message, send=None, *, status=400, when_allowed=200, **body):
    return Case(rule, message, send or (lambda server: post(server, **body)), status, when_allowed)


def png(width=1, height=1, **source):
    """An image block whose data is only a PNG's header."""
    header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height) + bytes(9)
    source = {"type": "base64", "media_type": "image/png", "data": encoded(header), **source}
    return {"type": "image", "source": source}


def encoded(data):
    return base64.b64encode(data).decode()


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def said(*blocks, then="Go on."):
    """A history in which the assistant wrote these blocks."""
    return [user("Go."), assistant(list(blocks)), user(then)]


def paused(emulator, **body):
    """A chat whose code is waiting for one result."""
    emulator.script({"code": "print(await lookup({}))"}, {"text": "Done."}, match={"user": "run"})
    chat = Chat(emulator, "Run it.", tools=[CODE, tool()], **body)
    chat.send()
    return chat
