"""Events that hand the verifier more than a journal entry holds. None is stored."""

from dataclasses import dataclass

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.journal.events import Event
from ptc_emulator.scripts.format import Script
from ptc_emulator.wire.blocks import Json


@dataclass
class HistoryRead(Event):
    """An accepted request, which may follow up an earlier response."""

    request: Request


@dataclass
class StepStarted(Event):
    script: Script | None
    step: int  # From 0.


@dataclass
class InputWritten(Event):
    """The model, or its code, has given this input to a tool that the agent defined."""

    tool: Tool
    input: Json


@dataclass
class ReplyDelivered(Event):
    """A reply has reached the client whole, for the first time."""

    request: Request
    content: list[Json]
    stop_reason: str


@dataclass
class FailureRead(Event):
    """A template or a model function has looked at how these server calls failed."""

    call_ids: set[str]
