"""Builds one response: its stream events, and the message that they add up to."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import orjson

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.usage import Usage

Splitter = Callable[[str], Iterable[str]]

_DELTA_LENGTH = 40
_MOST_DELTAS = 64
_FIELDS_BY_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}


def in_pieces(text: str) -> Iterable[str]:
    """Split a text into at least two deltas, so that a client that keeps only one is found out."""
    size = max(min(_DELTA_LENGTH, (len(text) + 1) // 2), len(text) // _MOST_DELTAS, 1)
    return (text[start : start + size] for start in range(0, len(text), size))


@dataclass(eq=False)
class MessageStream:
    id: str
    model: str
    served: Json = field(default_factory=dict)  # What `usage` says of the region and the speed.
    diagnostics: Json | None = None
    input_transformations: list[Json] | None = None  # None leaves the field out.
    events: list[Json] = field(default_factory=list)
    content: list[Json] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    passes: tuple[tuple[str, Usage], ...] = ()  # Each is a `message` or a `compaction`.
    lists_passes: bool = False  # Whether the usage has `iterations`.
    applied_edits: list[Json] = field(default_factory=list)  # To the context of the last pass.
    reports_edits: bool = False
    message: Json | None = None  # Once it is finished.
    settled_blocks: int = 0
    _settled_events: int = 0
    _block_is_open: bool = False

    def start(self, first_pass: Usage) -> None:
        """Open the stream, with the blocks so far. The real one opens when the model is sampled."""
        if self.events:
            return
        usage = {**self._in_full(first_pass), "output_tokens": 1}
        del usage["output_tokens_details"]
        self.events.append({"type": "message_start", "message": self._message([], {}, usage)})
        for index, block in enumerate(self.content):
            self._start_block(index, block)
            self.events.append({"type": "content_block_stop", "index": index})

    def add_whole(self, block: Json) -> None:
        self._add(block, block)
        self._close_block()

    def add_streamed(self, block: Json, split: Splitter = in_pieces) -> None:
        """Add a block that the model wrote, as deltas. It stays open for `extend`."""
        opening, deltas = _as_deltas(block, split)
        self._add(block, opening)
        for delta in deltas:
            self._add_delta(delta)

    def extend(self, delta: Json) -> None:
        if name := _FIELDS_BY_DELTA.get(delta["type"]):
            self.content[-1][name] += delta[name]
        else:
            self.content[-1].setdefault("citations", []).append(delta["citation"])
        self._add_delta(delta)

    def settle(self) -> None:
        """Mark what is written so far as final, even if the rest fails and is tried again."""
        self._close_block()
        self._settled_events, self.settled_blocks = len(self.events), len(self.content)

    def rewound(self) -> "MessageStream":
        """A copy that ends where this one last settled."""
        fresh = copy.copy(self)
        fresh.events = self.events[: self._settled_events]
        fresh.content = self.content[: self.settled_blocks]
        fresh._block_is_open = False
        return fresh

    def finish(
        self, stop_reason: str, stop_sequence: str | None, container: Json | None, tool_usage: Json
    ) -> None:
        refusal = {"type": "refusal", "category": None, "explanation": None}
        ending = {
            "stop_reason": stop_reason,
            "stop_sequence": stop_sequence,
            "stop_details": refusal if stop_reason == "refusal" else None,
            "container": container,
        }
        report = self._edit_report({"applied_edits": self.applied_edits})
        if self.events:
            extra = dict(tool_usage)
            if self.lists_passes:
                extra["iterations"] = [usage.as_iteration(kind) for kind, usage in self.passes]
            usage = self._in_full(self.usage) | extra
            self.message = self._message(self.content, ending | report, usage)
            totals = self.usage.totals() | extra
            self.events.append({"type": "message_delta", "delta": ending, "usage": totals} | report)
        else:  # Code paused again without the model being sampled.
            usage = {"input_tokens": 0, "output_tokens": 0, **tool_usage}
            self.message = self._message(self.content, ending | report, usage)
            self.events.append({"type": "message_start", "message": self.message})
        self.events.append({"type": "message_stop"})

    def _add(self, block: Json, opening: Json) -> None:
        self._close_block()
        self.content.append(block)
        if self.events:
            self._block_is_open = True
            self._start_block(len(self.content) - 1, opening)

    def _start_block(self, index: int, block: Json) -> None:
        self.events.append({"type": "content_block_start", "index": index, "content_block": block})
        if index == 0:
            self.events.append({"type": "ping"})

    def _add_delta(self, delta: Json) -> None:
        index = len(self.content) - 1
        self.events.append({"type": "content_block_delta", "index": index, "delta": delta})

    def _close_block(self) -> None:
        if self._block_is_open:
            self._block_is_open = False
            self.events.append({"type": "content_block_stop", "index": len(self.content) - 1})

    def _edit_report(self, report: Json | None) -> Json:
        return {"context_management": report} if self.reports_edits else {}

    def _in_full(self, usage: Usage) -> Json:
        return {**usage.in_full(), **self.served}

    def _message(self, content: list[Json], ending: Json, usage: Json) -> Json:
        transformations = self.input_transformations
        return {
            "model": self.model,
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "content": content,
            "container": None,
            "stop_reason": None,
            "stop_sequence": None,
            "stop_details": None,
            **self._edit_report(None),
            **ending,
            "usage": usage,
            "diagnostics": self.diagnostics,
            **({} if transformations is None else {"input_transformations": transformations}),
        }


def _as_deltas(block: Json, split: Splitter) -> tuple[Json, list[Json]]:
    """A block's empty opening, and the deltas that fill it."""
    match block["type"]:
        case "text":
            citations = block.get("citations")
            deltas = [{"type": "citations_delta", "citation": each} for each in citations or ()]
            deltas += [{"type": "text_delta", "text": text} for text in split(block["text"])]
            return {**block, "text": "", **({"citations": []} if citations else {})}, deltas
        case "thinking":
            pieces = split(block["thinking"])
            deltas = [{"type": "thinking_delta", "thinking": text} for text in pieces]
            if block["signature"]:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            return {**block, "thinking": "", "signature": ""}, deltas
        case "compaction":
            return {"type": "compaction", "content": None}, [block | {"type": "compaction_delta"}]
        case _:
            source = orjson.dumps(block["input"]).decode() if block["input"] else ""
            pieces = ("", *split(source))
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in pieces]
            return {**block, "input": {}}, deltas
