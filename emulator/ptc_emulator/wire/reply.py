"""One response as it is written: a list of stream events, and the message they add up to.

Any number of requests may read a reply, during or after its writing, as JSON or as a stream.
"""

import asyncio
import copy
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import orjson

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.model_table import model_info
from ptc_emulator.wire.usage import Usage

_DELTA_LENGTH = 40
_MOST_DELTAS = 64
_FIELDS_BY_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
}


@dataclass(eq=False)
class Reply:
    id: str
    model: str
    events: list[Json] = field(default_factory=list)
    content: list[Json] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    server_tool_use: Counter[str] = field(default_factory=Counter)  # Calls by tool name.
    rounds: int = 0  # How often the loop has run a group of server calls.
    steps: dict[int, int] = field(default_factory=dict)  # The step that starts at each event.
    container_id: str | None = None
    message: Json | None = None
    error: ApiError | None = None
    delivered: bool = False
    readers: int = 0
    on_abandoned: Callable[[], None] | None = None

    _open: bool = False
    _settled: tuple[int, int] = (0, 0)
    _waiters: list["asyncio.Future[None]"] = field(default_factory=list)

    @property
    def done(self) -> bool:
        return self.message is not None or self.error is not None

    @property
    def is_worth_keeping(self) -> bool:
        """Whether a retry has anything to pick up, rather than begin again."""
        return self.error is None or self._settled[1] > 0

    def start(self, first_pass: Usage) -> None:
        """The real stream opens only once the model is sampled, so earlier blocks wait till now."""
        if self.events:
            return
        usage = {**self._in_full(first_pass), "output_tokens": 1}
        del usage["output_tokens_details"]
        self._emit({"type": "message_start", "message": self._message([], {}, usage)})
        for index, block in enumerate(self.content):
            self._emit_start(index, block)
            self._emit({"type": "content_block_stop", "index": index})

    def add_whole(self, block: Json) -> None:
        self._add(block, block)
        self.close_block()

    def add_streamed(self, block: Json) -> None:
        """Add a block that the model wrote. It stays open for `extend`."""
        opening, deltas = _as_deltas(block)
        self._add(block, opening)
        for delta in deltas:
            self._emit_delta(delta)

    def extend(self, delta: Json) -> None:
        if name := _FIELDS_BY_DELTA.get(delta["type"]):
            self.content[-1][name] += delta[name]
        else:
            self.content[-1].setdefault("citations", []).append(delta["citation"])
        self._emit_delta(delta)

    def close_block(self) -> None:
        if self._open:
            self._open = False
            self._emit({"type": "content_block_stop", "index": len(self.content) - 1})

    def settle(self) -> None:
        """What is written so far stands, even if the rest fails and is tried again."""
        self.close_block()
        self._settled = (len(self.events), len(self.content))

    def rewound(self) -> "Reply":
        """A reply that goes on from where this failed one last settled."""
        fresh = copy.copy(self)
        events, blocks = self._settled
        fresh.events, fresh.content = self.events[:events], self.content[:blocks]
        fresh.error, fresh.readers, fresh._open, fresh._waiters = None, 0, False, []
        return fresh

    def finish(self, stop_reason: str, stop_sequence: str | None, container: Json | None) -> None:
        refusal = {"type": "refusal", "category": None, "explanation": None}
        ending = {
            "stop_reason": stop_reason,
            "stop_sequence": stop_sequence,
            "stop_details": refusal if stop_reason == "refusal" else None,
            "container": container,
        }
        counters = {
            f"{name}_requests": self.server_tool_use[name] for name in ("web_search", "web_fetch")
        }
        tool_use = {"server_tool_use": counters} if self.rounds else {}
        if self.events:
            self.message = self._message(self.content, ending, self._in_full(self.usage) | tool_use)
            usage = self.usage.totals() | tool_use
            self._emit({"type": "message_delta", "delta": ending, "usage": usage})
        else:  # Code paused again without the model being sampled.
            usage = {"input_tokens": 0, "output_tokens": 0, **tool_use}
            self.message = self._message(self.content, ending, usage)
            self._emit({"type": "message_start", "message": self.message})
        self._emit({"type": "message_stop"})

    def fail(self, error: ApiError) -> None:
        self.error = error.with_traceback(None)
        self._wake()

    async def changed(self, timeout: float) -> None:  # noqa: ASYNC109 - cheaper than a cancellation
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters.append(waiter)
        timer = loop.call_later(timeout, self._wake)
        try:
            await waiter
        finally:
            timer.cancel()

    def _add(self, block: Json, opening: Json) -> None:
        self.close_block()
        self.content.append(block)
        if self.events:
            self._open = True
            self._emit_start(len(self.content) - 1, opening)

    def _in_full(self, usage: Usage) -> Json:
        return {**usage.in_full(), "inference_geo": model_info(self.model).inference_geo}

    def _message(self, content: list[Json], ending: Json, usage: Json) -> Json:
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
            **ending,
            "usage": usage,
            "diagnostics": None,
        }

    def _emit_start(self, index: int, block: Json) -> None:
        self._emit({"type": "content_block_start", "index": index, "content_block": block})
        if index == 0:
            self._emit({"type": "ping"})

    def _emit_delta(self, delta: Json) -> None:
        self._emit({"type": "content_block_delta", "index": len(self.content) - 1, "delta": delta})

    def _emit(self, event: Json) -> None:
        self.events.append(event)
        self._wake()

    def _wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)


def _as_deltas(block: Json) -> tuple[Json, list[Json]]:
    """A block's empty opening, and the deltas that fill it."""
    match block["type"]:
        case "text":
            citations = block.get("citations")
            deltas = [{"type": "citations_delta", "citation": each} for each in citations or ()]
            deltas += [{"type": "text_delta", "text": text} for text in _pieces(block["text"])]
            return {**block, "text": "", **({"citations": []} if citations else {})}, deltas
        case "thinking":
            pieces = _pieces(block["thinking"])
            deltas = [{"type": "thinking_delta", "thinking": text} for text in pieces]
            if block["signature"]:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            return {**block, "thinking": "", "signature": ""}, deltas
        case _:
            source = orjson.dumps(block["input"]).decode() if block["input"] else ""
            pieces = iter(("", *_pieces(source)))
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in pieces]
            return {**block, "input": {}}, deltas


def _pieces(text: str) -> Iterator[str]:
    """At least two, so that a client that keeps only one delta is found out."""
    size = max(min(_DELTA_LENGTH, (len(text) + 1) // 2), len(text) // _MOST_DELTAS, 1)
    return (text[start : start + size] for start in range(0, len(text), size))
