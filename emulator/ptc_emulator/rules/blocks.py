"""Rules about one content block."""

from collections.abc import Iterator

from ptc_emulator.conversation.transcript import ContextBlock
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.rules.toolsets import toolset_result_faults
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.seals import BrokenSeal, unseal

_ONLY_ROLES = {"tool_use": "assistant", "tool_result": "user", "search_result": "user"}


def block_violations(
    entry: ContextBlock, call: Json | None, message: list[Json]
) -> Iterator[Violation]:
    """`call` is the `tool_use` that the block answers, if any, and `message` holds the block."""
    role, block, path = entry.role, entry.block, entry.path
    kind = block["type"]
    if (only_role := _ONLY_ROLES.get(kind, role)) != role:
        yield Violation("block-misplaced", path=_message_path(entry), type=kind, role=only_role)
    match kind:
        case "text":
            yield from _text_violations(entry, message)
        case "tool_result":
            yield from _result_violations(path, block)
            if call:
                yield from _answer_violations(path, call, block)
        case "tool_use" if calling_code(block) and block.get("cache_control"):
            yield Violation("ptc-cache-control", what="", id=block["id"])
        case "document" if role == "assistant":
            yield Violation("assistant-document", path=path)
        case "image" if role == "assistant":
            yield Violation("block-misplaced/image", path=_message_path(entry))
        case "search_result" if any(text.get("citations") for text in block["content"]):
            yield Violation("user-citations", path=path)
    yield from _seal_violations(path, block)


def _message_path(entry: ContextBlock) -> str:
    return f"messages.{entry.message}"


def _text_violations(entry: ContextBlock, message: list[Json]) -> Iterator[Violation]:
    block, from_user = entry.block, entry.role == "user"
    if not block["text"] and block.get("cache_control"):
        yield Violation("text-empty/cached", path=f"{entry.path}.text")
    elif not block["text"]:
        yield Violation("text-empty")
    # Claude writes whitespace between cited passages, and it was seen accepted before a call.
    elif block["text"].isspace() and (from_user or all(map(_is_blank, message))):
        yield Violation("text-blank")
    if from_user and block.get("citations"):
        yield Violation("user-citations", path=entry.path)


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def _result_violations(path: str, result: Json) -> Iterator[Violation]:
    parts = blocks_of(result.get("content"))
    kinds = {part["type"] for part in parts}
    if result.get("is_error"):
        if not kinds:
            yield Violation("result-error-empty", path=path)
        elif kinds != {"text"}:
            yield Violation("result-error-not-text", path=path)
    if "tool_reference" in kinds and len(kinds) > 1:
        yield Violation("reference-mixed")
    if "search_result" in kinds and len(kinds) > 1:
        yield Violation("result-mixed", path=path)
    marked = [index for index, part in enumerate(parts) if part.get("cache_control")]
    if len(marked) + bool(result.get("cache_control")) > 1:
        yield Violation("cache-marker-nested", path=f"{path}.tool_result.content.{marked[0]}")
    if result.get("status") and result.get("is_error") is not None:
        reason = "`status` cannot be used together with `is_error`"
        yield Violation("result-status", path=path, reason=reason)


def _answer_violations(path: str, call: Json, result: Json) -> Iterator[Violation]:
    toolset = call.get("toolset_name")
    if toolset != result.get("toolset_name"):
        cause = "" if toolset else "/unexpected"
        yield Violation(f"result-toolset-name{cause}", path=path, name=toolset)
    for reason in toolset_result_faults(call, result):
        yield Violation("result-toolset-content", path=path, reason=reason)
    if not calling_code(call):
        return
    parts = blocks_of(result.get("content"))
    if any(part.get("cache_control") for part in (result, *parts)):
        yield Violation("ptc-cache-control", what="result ", id=call["id"])
    if any(part["type"] != "text" for part in parts):
        yield Violation("ptc-result-not-text", path=path)
    if result.get("status") == "running":
        reason = "a programmatic call cannot be `running`"
        yield Violation("result-status/running", path=path, reason=reason)


def _seal_violations(path: str, block: Json) -> Iterator[Violation]:
    for rule_id, value, place in _sealed_values(block):
        try:
            unseal(value)
        except BrokenSeal:
            yield Violation(rule_id, path=path + place)


def _sealed_values(block: Json) -> Iterator[tuple[str, str, str]]:
    """Each value's rule, the value, and what an error adds to the block's path."""
    match block:
        case {"type": "thinking", "signature": signature}:
            yield "thinking-signature", signature, ""
        case {"type": "redacted_thinking", "data": data}:
            yield "thinking-data", data, ""
        case {"type": "code_execution_tool_result", "content": {"encrypted_stdout": stdout}}:
            yield "encrypted-stdout", stdout, ""
        case {"type": "web_search_tool_result", "content": [*pages]}:
            for page in pages:
                yield "encrypted-content", page["encrypted_content"], ""
        case {"type": "text", "citations": [*citations]}:
            for index, citation in enumerate(citations):
                if "encrypted_index" in citation:
                    yield "encrypted-index", citation["encrypted_index"], f".citations.{index}"
