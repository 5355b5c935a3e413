"""What an audit changes in a model's pass: a thought, a citation, or a cut."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from ptc_emulator.conversation.request import Request
from ptc_emulator.models.base import (
    Part,
    Start,
    Stop,
    Text,
    Thinking,
    ToolCallPart,
    Whole,
    must_call,
)
from ptc_emulator.models.citations import any_citation
from ptc_emulator.variations.faults import AnyFault
from ptc_emulator.variations.markers import LABEL
from ptc_emulator.variations.plans import Decide
from ptc_emulator.variations.points import PointKind, Trait
from ptc_emulator.wire.seals import seal

_WORD = re.compile(r"\s*\S+\s*")
_CITED_PIECES = 3
_THOUGHT = f"{LABEL} The audit added this thought."


async def varied_parts(
    parts: AsyncGenerator[Part], request: Request, decide: Decide
) -> AsyncGenerator[Part]:
    start, written = Start(0), set[type]()
    async with aclosing(parts):
        async for part in parts:
            start = part if isinstance(part, Start) else start
            fault = None
            # A live model signs its own thoughts, and writes its texts in deltas.
            is_ours = start.usage is None and isinstance(part, Thinking | Text | ToolCallPart)
            if is_ours and type(part) not in written:
                traits = _traits(part, request, is_first=not written)
                fault = decide(PointKind.BLOCK_WRITTEN, start.step, *traits)
                written.add(type(part))
            for each in _varied(part, fault, request) if fault else [part]:
                yield each


def _traits(part: Part, request: Request, *, is_first: bool) -> Iterator[Trait]:
    if is_first and _may_think(request):
        yield Trait.MAY_THINK
        if not isinstance(part, Thinking):
            yield Trait.UNTHOUGHT
    if isinstance(part, ToolCallPart) and part.input:
        yield Trait.CALL
    if isinstance(part, Text) and len(part.text.strip()) > 1:
        yield Trait.TEXT
        if len(part.text.split()) >= _CITED_PIECES and any_citation(request.transcript):
            yield Trait.CITABLE


def _may_think(request: Request) -> bool:
    transcript, mode = request.transcript, request.thinking["type"]
    if must_call(request) or transcript.is_prefilled:
        return False
    if mode == "enabled":  # Then it thinks only as a turn begins, unless a beta interleaves.
        return transcript.opens_turn
    return mode == "adaptive" or "disabled" not in request.model.thinking_types


def _varied(part: Part, fault: AnyFault, request: Request) -> list[Part]:
    stop = Stop(fault.variation.stop_reason)
    match fault.type, part:
        case "thinking", _:
            return [Thinking(_THOUGHT), part]
        case "redacted_thinking", _:
            data = seal(f"{_THOUGHT} {len(request.transcript.seen)}".encode())
            return [Whole({"type": "redacted_thinking", "data": data}), part]
        case "cited_text", Text(text):
            words = _WORD.findall(text)
            third = len(words) // _CITED_PIECES
            return [
                Text("".join(words[:third])),
                Text("".join(words[third:-third]), any_citation(request.transcript)),
                Text("".join(words[-third:])),
            ]
        case "cut_call", ToolCallPart(tool):
            return [ToolCallPart(tool, {}), stop]
        case _, Text(text):
            return [Text(text.strip()[: len(text.strip()) // 2].rstrip()), stop]
        case _:
            return [stop]
