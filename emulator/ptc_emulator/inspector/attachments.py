"""The blocks of a prompt or a tool's result that are not text, read from the request."""

import base64
from itertools import takewhile

from ptc_emulator.conversation.results import block_text
from ptc_emulator.wire.blocks import Json, blocks_of
from ptc_emulator.workspace.files import Files

_MAX_IMAGE_BYTES = 10_000_000
_TEXT_LENGTH = 4000


def attachments(entry: Json, request: Json, files: Files) -> list[Json]:
    """Those of a `result` entry, or the images of the prompt that a `pass` entry read."""
    newest = takewhile(lambda each: each["role"] != "assistant", reversed(request["messages"]))
    blocks = [block for message in [*newest][::-1] for block in blocks_of(message.get("content"))]
    if entry["kind"] == "pass":
        return [_describe(block, files) for block in blocks if block["type"] == "image"]
    return [
        _describe(block, files)
        for result in blocks
        if result.get("tool_use_id") == entry["id"]
        for block in blocks_of(result.get("content"))
        if block["type"] != "text"
    ]


def _describe(block: Json, files: Files) -> Json:
    """An image has a data URL as `src`. One at a URL is only named: the page loads nothing."""
    if block["type"] != "image":
        return {"type": block["type"], "text": block_text(block)[:_TEXT_LENGTH]}
    source = block["source"]
    stored = files.by_id.get(source.get("file_id", ""))
    if stored and stored.size <= _MAX_IMAGE_BYTES:
        source = {"media_type": stored.mime_type, "data": base64.b64encode(stored.read()).decode()}
    if "data" in source:
        return {"type": "image", "src": f"data:{source['media_type']};base64,{source['data']}"}
    return {"type": "image", "text": source.get("url") or source.get("file_id")}
