"""Thinking signatures: what one holds, and the rules that check it."""

import re
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import ContextBlock
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.wire.blocks import block_identity, is_server_result, text_of
from ptc_emulator.wire.ids import digest
from ptc_emulator.wire.seals import seal, sealed_text

# Only a live model's own server can check what that model signed.
SIGNATURE_RULES = frozenset(
    {"thinking-signature", "thinking-data", "thinking-edited", "thinking-rebound"}
)

_SIGNED = re.compile(r"\w+:\w*(:[0-9]{1,9}){1,2}")


class _Signed(NamedTuple):
    thought: str
    binding: str
    gap: str
    redacted: str = "0"  # How many redacted thoughts came directly before it.


def sign(request: Request, thought: str) -> str:
    """A signature for a thought that follows everything in the request's transcript."""
    binding = ""
    if request.model.binds_thinking:
        prefix = _Prefix(request)
        for entry in request.transcript.seen:
            prefix.add(entry)
        binding = prefix.hexdigest()
    seen = request.transcript.seen
    place = f"{_gap(seen, len(seen)) or 0}:{_redacted_before(seen, len(seen))}"
    return seal(f"{digest(thought, 128):x}:{binding}:{place}".encode())


def thinking_violations(request: Request) -> Iterator[Violation]:
    seen = request.transcript.seen
    signed = {
        index: _Signed(*signature.split(":"))
        for index in request.transcript.thoughts
        if index >= request.transcript.notes.first
        and seen[index].block["type"] == "thinking"
        and (signature := sealed_text(seen[index].block["signature"]))
        and _SIGNED.fullmatch(signature)
    }
    if not signed:
        return
    latest = next((entry.message for entry in reversed(seen) if entry.role == "assistant"), None)
    for index, (thought, _, gap_then, redacted) in signed.items():
        entry = seen[index]
        if entry.message != latest:
            continue
        gap_now = _gap(seen, index)
        has_shifted = gap_now is not None and gap_now < int(gap_then)
        has_shifted |= _redacted_before(seen, index) < int(redacted)
        if has_shifted or thought != f"{digest(entry.block['thinking'], 128):x}":
            yield Violation("thinking-edited", path=entry.path)
    on_mismatch = (request.thinking.get("block_binding") or {}).get("prefix_mismatch_behavior")
    # A summary replaces the prefix, and the thoughts that are kept after it stay valid.
    has_prefix = request.transcript.summary_at is None
    if request.model.binds_thinking and has_prefix and on_mismatch != "drop_block":
        prefix = _Prefix(request)
        for index, entry in enumerate(seen):
            if index in signed and signed[index].binding not in ("", prefix.hexdigest()):
                yield Violation("thinking-rebound", path=entry.path)
            prefix.add(entry)


def _gap(seen: Sequence[ContextBlock], index: int) -> int | None:
    """How many blocks lie between a thought and the one before it in its message, if any."""
    message = seen[min(index, len(seen) - 1)].message if seen else None
    for earlier in reversed(range(index)):
        if (seen[earlier].role, seen[earlier].message) != ("assistant", message):
            break
        if seen[earlier].block["type"] == "thinking":
            return index - earlier - 1
    return None


def _redacted_before(seen: Sequence[ContextBlock], index: int) -> int:
    start = index
    while start and seen[start - 1].block["type"] == "redacted_thinking":
        start -= 1
    return index - start


class _Prefix:
    """A digest of what came before a thought, blind to how a client splits or marks it up."""

    def __init__(self, request: Request) -> None:
        loaded = (tool for tool in request.declared_toolbox.declared if not tool.deferred)
        tools = [(tool.name, tool.description, tool.schema) for tool in loaded]
        start = orjson.dumps([text_of(request.system), tools], option=orjson.OPT_SORT_KEYS)
        self._hash = blake2b(start, digest_size=16)

    def add(self, entry: ContextBlock) -> None:
        if not is_server_result(entry.block):
            self._hash.update("".join(block_identity(entry.block).split()).encode())

    def hexdigest(self) -> str:
        return self._hash.hexdigest()
