"""What the loop asks of a model: one pass at a time, as a stream of parts."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import NamedTuple

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.next_step import passes_so_far
from ptc_emulator.wire.blocks import Json, is_server_result
from ptc_emulator.wire.usage import Usage


@dataclass(slots=True)
class Start:
    """Comes first. Whatever the model raises before it can still be an HTTP error."""

    step: int  # Which pass of the conversation this is, from 0.
    # Given by a model that counts its own tokens, and so applies `max_tokens` and stops itself.
    usage: Usage | None = None
    counts: Json = field(default_factory=dict)  # To report in place of estimates, by API name.
    ignores_max_tokens: bool = False  # As if Claude had found a shorter way to write the same.


@dataclass(slots=True)
class Thinking:
    text: str
    signature: str | None = None  # None has the emulator sign it.


@dataclass(slots=True)
class Text:
    text: str
    citations: list[Json] = field(default_factory=list)


@dataclass(slots=True)
class Delta:
    """More of the last `Thinking` or `Text`, in the stream's own shape."""

    delta: Json


@dataclass(slots=True)
class Whole:
    """A block that the emulator passes on unread, such as `redacted_thinking`."""

    block: Json


@dataclass(slots=True)
class ToolCallPart:
    tool: Tool
    input: Json


@dataclass(slots=True)
class Stop:
    """Optional, and last. Without a reason, the loop works one out from the calls."""

    reason: str | None = None
    sequence: str | None = None
    usage: Usage | None = None


Part = Start | Thinking | Text | Delta | Whole | ToolCallPart | Stop


class WrittenSummary(NamedTuple):
    text: str | None = None  # None has the emulator write it.
    usage: Usage | None = None  # Given by a model that counts its own tokens.
    failure: str | None = None  # The stop reason of a model that wrote no whole summary.


class Model(ABC):
    @abstractmethod
    def write(self, request: Request) -> AsyncGenerator[Part]:
        """One pass over `request.context()`, which includes this response so far."""

    async def summarize(self, request: Request, instructions: str) -> WrittenSummary:
        """The summary for a compaction. `instructions` are the request's, and may be empty."""
        return WrittenSummary()

    def next_step(self, request: Request) -> int:
        """The step after the last that was written, from 0."""
        return passes_so_far(request.transcript)

    def coming_step(self, request: Request) -> int:
        """The step that would answer now. It is a later one if a script skips the next."""
        return self.next_step(request)


def must_call(request: Request) -> bool:
    """`tool_choice` forces a call until a server tool has answered, or no turn could end."""
    seen = request.transcript.seen
    return request.forces_tool and not (seen and is_server_result(seen[-1].block))
