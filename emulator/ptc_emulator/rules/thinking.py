"""Thinking signatures: what one vouches for, and the rules that check it."""

from collections.abc import Iterator
from hashlib import blake2b

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import Seen
from ptc_emulator.rules.catalog import Breach
from ptc_emulator.wire.blocks import essence, is_server_result, text_of
from ptc_emulator.wire.ids import digest
from ptc_emulator.wire.seals import seal, sealed_text

# What a live model signed is for that model's server to judge.
SIGNATURE_RULES = frozenset(
    {"thinking-signature", "thinking-data", "thinking-edited", "thinking-rebound"}
)


def sign(request: Request, thought: str) -> str:
    """A signature for a thought that follows everything in the request's transcript."""
    binding = ""
    if request.model.binds_thinking:
        prefix = _Prefix(request)
        for entry in request.transcript.seen:
            prefix.add(entry)
        binding = prefix.hexdigest()
    return seal(f"{digest(thought, 128):x}:{binding}".encode())


def thinking_breaches(request: Request) -> Iterator[Breach]:
    seen = request.transcript.seen
    signed = {
        index: signature.partition(":")
        for index in range(request.transcript.new_from, len(seen))
        if seen[index].block["type"] == "thinking"
        and (signature := sealed_text(seen[index].block["signature"]))
    }
    if not signed:
        return
    latest = next((entry.message for entry in reversed(seen) if entry.role == "assistant"), None)
    for index, (thought, _, _) in signed.items():
        entry = seen[index]
        if entry.message == latest and thought != f"{digest(entry.block['thinking'], 128):x}":
            yield Breach("thinking-edited", path=entry.path)
    on_mismatch = (request.thinking.get("block_binding") or {}).get("prefix_mismatch_behavior")
    if request.model.binds_thinking and on_mismatch != "drop_block":
        prefix = _Prefix(request)
        for index, entry in enumerate(seen):
            if index in signed and signed[index][2] not in ("", prefix.hexdigest()):
                yield Breach("thinking-rebound", path=entry.path)
            prefix.add(entry)


class _Prefix:
    """A digest of what came before a thought, blind to how a client splits or marks it up."""

    def __init__(self, request: Request) -> None:
        loaded = (tool for tool in request.toolbox.declared if not tool.deferred)
        tools = [(tool.name, tool.description, tool.schema) for tool in loaded]
        start = orjson.dumps([text_of(request.system), tools], option=orjson.OPT_SORT_KEYS)
        self._hash = blake2b(start, digest_size=16)

    def add(self, entry: Seen) -> None:
        if not is_server_result(entry.block):
            self._hash.update("".join(essence(entry.block).split()).encode())

    def hexdigest(self) -> str:
        return self._hash.hexdigest()
