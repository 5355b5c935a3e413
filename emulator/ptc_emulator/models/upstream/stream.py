"""The upstream's stream events, as parts of a pass."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ptc_emulator.models.base import Delta, Part, Start, Stop, Text, Thinking, ToolCallPart, Whole
from ptc_emulator.models.upstream.tools import ToolTranslator
from ptc_emulator.rules.catalog import RuleError
from ptc_emulator.rules.shape import parse_json
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.usage import Usage

# Whether a turn goes on after the others depends on who runs the calls, which the loop knows.
_FINAL_REASONS = ("max_tokens", "stop_sequence", "refusal", "model_context_window_exceeded")


@dataclass
class _PendingCall:
    block: Json
    source: list[str] = field(default_factory=list)


class StreamReader:
    """Blocks are told apart by index, since some servers close them all at the very end."""

    def __init__(self, translator: ToolTranslator, step: int) -> None:
        self._translator = translator
        self._step = step
        self._usage: Json | None = None
        self._stop: Json = {}
        self._calls: dict[int, _PendingCall] = {}
        self._held: dict[int, Text] = {}  # Blank so far, and a client can't send that back.
        self._growing: int | None = None  # The block that a `Delta` would extend.
        self.finished = False

    def read(self, event: Json) -> Iterator[Part]:
        """Raises `ValueError`, `LookupError` or `TypeError` for what is no such stream."""
        if self._usage is None and event["type"] != "message_start":
            raise ValueError(f"it began with {event['type']}")
        match event["type"]:
            case "message_start":
                self._usage = _counted(event["message"])
                yield Start(self._step, _usage(self._usage))
            case "content_block_start":
                yield from self._open(event["index"], event["content_block"])
            case "content_block_delta":
                yield from self._extend(event["index"], event["delta"])
            case "content_block_stop" if event["index"] in self._calls:
                yield self._finish_call(event["index"])
            case "message_delta":
                self._usage = (self._usage or {}) | _counted(event)
                self._stop |= event["delta"]
            case "message_stop":
                yield from map(self._finish_call, list(self._calls))
                self.finished = True
                reason = self._stop.get("stop_reason")
                reason = reason if reason in _FINAL_REASONS else None
                yield Stop(reason, self._stop.get("stop_sequence"), _usage(self._usage or {}))

    def _open(self, index: int, block: Json) -> Iterator[Part]:
        match block["type"]:
            case "text":
                yield from self._extend(index, {"type": "text_delta", "text": block.get("text")})
            case "thinking":
                self._growing = index
                yield Thinking(block.get("thinking") or "", block.get("signature") or "")
            case "redacted_thinking":
                self._growing = None
                yield Whole(block)
            case "tool_use":
                self._calls[index] = _PendingCall(block)

    def _extend(self, index: int, delta: Json) -> Iterator[Part]:
        match delta:
            case {"type": "input_json_delta", "partial_json": str(piece)} if index in self._calls:
                self._calls[index].source.append(piece)
            case (
                {"type": "text_delta", "text": str()}
                | {"type": "citations_delta", "citation": dict()}
                | {"type": "thinking_delta", "thinking": str()}
                | {"type": "signature_delta", "signature": str()}
            ) if index == self._growing:
                yield Delta(delta)
            case {"type": "citations_delta", "citation": dict(citation)}:
                self._held.setdefault(index, Text("")).citations.append(citation)
            case {"type": "text_delta", "text": str(piece)}:
                self._held.setdefault(index, Text("")).text += piece
                if piece.strip():
                    self._growing = index
                    yield self._held.pop(index)

    def _finish_call(self, index: int) -> ToolCallPart:
        self._growing = None
        pending = self._calls.pop(index)
        source = "".join(pending.source)
        try:
            arguments = parse_json(source.encode()) if source else pending.block.get("input") or {}
        except RuleError:
            arguments = None
        if not isinstance(arguments, dict):
            # The tool refuses this, and the model reads what it wrote.
            arguments = {"INVALID_JSON": source or pending.block["input"]}
        return self._translator.read(pending.block.get("name") or "", arguments)


def _counted(holder: Json) -> Json:
    usage = holder.get("usage") or {}
    return {name: value for name, value in usage.items() if value is not None}


def _usage(counts: Json) -> Usage:
    for_an_hour = int(counts.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or 0)
    return Usage(
        input=int(counts.get("input_tokens", 0)),
        cache_read=int(counts.get("cache_read_input_tokens", 0)),
        cache_write_5m=int(counts.get("cache_creation_input_tokens", 0)) - for_an_hour,
        cache_write_1h=for_an_hour,
        output=int(counts.get("output_tokens", 0)),
        thinking=int(counts.get("output_tokens_details", {}).get("thinking_tokens") or 0),
    )
