"""Content blocks, which stay plain JSON from request to response."""

from typing import Any

Json = dict[str, Any]

SERVER_CALL_TYPES = frozenset({"server_tool_use", "mcp_tool_use"})
CALL_TYPES = SERVER_CALL_TYPES | {"tool_use"}


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(content: str | list[Json] | None) -> list[Json]:
    """The API takes a string wherever it takes a list of blocks."""
    if isinstance(content, str):
        return [text_block(content)] if content else []
    return content or []


def text_of(content: str | list[Json] | None) -> str:
    if isinstance(content, str):
        return content
    return "".join(block["text"] for block in content or () if block["type"] == "text")


def calling_code(block: Json) -> str | None:
    """The id of the execution that made this call, or None if the model made it."""
    caller = block.get("caller")
    return caller.get("tool_id") if caller else None


def is_server_result(block: Json) -> bool:
    return bool(block["type"].endswith("_tool_result"))


def block_identity(block: Json) -> str:
    """What identifies a block, however a client re-serialises it."""
    match block["type"]:
        case "text":
            return str(block["text"])
        case "tool_result":
            return str(block["tool_use_id"]) + text_of(block.get("content"))
        case "compaction":
            return block.get("content") or ""
        case "image" | "document" | "search_result":
            return str(block["source"])
        case _:
            return str(block.get("id") or block.get("tool_use_id") or block.get("file_id") or "")
