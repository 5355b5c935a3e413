"""Rules about one content block. Each yields a rule's id and values; the caller knows the path."""

from collections.abc import Iterator

from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.seals import BrokenSeal, unseal

BrokenRule = tuple[str, dict[str, object]]


def block_violations(
    role: str, block: Json, call: Json | None, message: list[Json]
) -> Iterator[BrokenRule]:
    """`call` is the `tool_use` that the block answers, if any, and `message` holds the block."""
    match block["type"]:
        case "text":
            yield from _text(role, block, message)
        case "tool_result":
            yield from _result(block)
            if call:
                yield from _answer(call, block)
        case "tool_use" if calling_code(block) and block.get("cache_control"):
            yield "ptc-cache-control", {"what": "", "id": block["id"]}
        case "document" if role == "assistant":
            yield "assistant-document", {}
        case "search_result" if any(text.get("citations") for text in block["content"]):
            yield "user-citations", {}
    for rule_id, value in _sealed_values(block):
        try:
            unseal(value)
        except BrokenSeal:
            yield rule_id, {}


def _text(role: str, block: Json, message: list[Json]) -> Iterator[BrokenRule]:
    if not block["text"]:
        yield "text-empty", {}
    # Claude writes whitespace between cited passages, and it was seen accepted before a call.
    elif block["text"].isspace() and (role == "user" or all(map(_is_blank, message))):
        yield "text-blank", {}
    if role == "user" and block.get("citations"):
        yield "user-citations", {}


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _result(block: Json) -> Iterator[BrokenRule]:
    kinds = {part["type"] for part in blocks_of(block.get("content"))}
    if block.get("is_error"):
        if not kinds:
            yield "result-error-empty", {}
        elif kinds != {"text"}:
            yield "result-error-not-text", {}
    if "tool_reference" in kinds and len(kinds) > 1:
        yield "reference-mixed", {}
    if block.get("status") and block.get("is_error") is not None:
        yield "result-status", {"reason": "`status` cannot be used together with `is_error`"}


def _answer(call: Json, result: Json) -> Iterator[BrokenRule]:
    if call.get("toolset_name") and call["toolset_name"] != result.get("toolset_name"):
        yield "result-toolset-name", {"name": call["toolset_name"]}
    if not calling_code(call):
        return
    parts = blocks_of(result.get("content"))
    if any(part.get("cache_control") for part in (result, *parts)):
        yield "ptc-cache-control", {"what": "result ", "id": call["id"]}
    if any(part["type"] != "text" for part in parts):
        yield "ptc-result-not-text", {}
    if result.get("status") == "running":
        yield "result-status", {"reason": "a programmatic call cannot be `running`"}


def _sealed_values(block: Json) -> Iterator[tuple[str, str]]:
    match block:
        case {"type": "thinking", "signature": signature}:
            yield "thinking-signature", signature
        case {"type": "redacted_thinking", "data": data}:
            yield "thinking-data", data
        case {"type": "code_execution_tool_result", "content": {"encrypted_stdout": stdout}}:
            yield "encrypted-stdout", stdout
        case {"type": "web_search_tool_result", "content": [*pages]}:
            for page in pages:
                yield "encrypted-content", page["encrypted_content"]
        case {"type": "text", "citations": [*citations]}:
            for citation in citations:
                if "encrypted_index" in citation:
                    yield "encrypted-index", citation["encrypted_index"]
