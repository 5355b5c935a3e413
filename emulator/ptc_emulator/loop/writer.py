"""The one writer of a reply, and the events that tell of its passes, calls and results."""

from ptc_emulator.conversation.request import Request, skills_prompt
from ptc_emulator.conversation.results import block_text, is_error, result_text
from ptc_emulator.conversation.toolbox import changed_name
from ptc_emulator.conversation.transcript import TOOL_CHANGE_TYPES
from ptc_emulator.journal.events import (
    ContextCleared,
    Event,
    ToolAnswered,
    ToolCalled,
    ToolsChanged,
)
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code, text_block
from ptc_emulator.wire.errors import ApiError
from ptc_emulator.wire.headers import CLEARING_BETA, COMPACTION_BETA
from ptc_emulator.wire.server_tools import WEB_FETCH, WEB_SEARCH
from ptc_emulator.wire.stream import Splitter, in_pieces
from ptc_emulator.wire.usage import Usage
from ptc_emulator.workspace.replies import Reply, ReplyChange


class ReplyWriter:
    """Adds blocks to a reply, and to its own copy of the transcript, which `request` holds."""

    def __init__(self, reply: Reply, request: Request) -> None:
        self.reply = reply
        self.request = request.copy()
        self._stream = reply.stream
        if self._stream.content:
            self.request.transcript.add_reply(self._stream.content)
        self._stream.lists_passes = request.headers.has_beta(COMPACTION_BETA)
        self._stream.reports_edits = bool(request.edits) or request.headers.has_beta(CLEARING_BETA)

    def start_pass(self, step: int, usage: Usage) -> None:
        self.reply.steps[len(self._stream.events)] = step
        if self.request.edits:
            self._stream.applied_edits = self.request.context().applied_edits
        self.open(usage)

    def open(self, usage: Usage) -> None:
        self._stream.start(usage)
        self.reply.wake_readers()

    def end_pass(self, usage: Usage) -> None:
        self._stream.usage += usage
        self._stream.passes += (("message", usage),)
        self.settle()

    def add_compaction(self, block: Json | None, usage: Usage) -> None:
        """Add a summary, if there is one. Its tokens are left out of the response's totals."""
        on_demand = self.request.body.get("compaction")
        self.open(Usage() if on_demand else usage)
        if block:
            (self.add_whole if on_demand else self.add_streamed)(block)
        self._stream.passes += (("compaction", usage),)
        self.settle()

    def start_round(self) -> None:
        self.reply.rounds += 1

    def add_whole(self, block: Json) -> None:
        self._stream.add_whole(block)
        self._added(block)

    def add_streamed(self, block: Json, split: Splitter = in_pieces) -> None:
        self._stream.add_streamed(block, split)
        self._added(block)

    def extend(self, delta: Json) -> None:
        self._stream.extend(delta)
        self.reply.wake_readers()

    def settle(self) -> None:
        self._stream.settle()
        self.reply.wake_readers()

    def finish(self, stop_reason: str, stop_sequence: str | None, container: Json | None) -> None:
        counters = {f"{name}_requests": self.reply.uses[name] for name in (WEB_SEARCH, WEB_FETCH)}
        tool_usage = {"server_tool_use": counters} if self.reply.rounds else {}
        self._stream.finish(stop_reason, stop_sequence, container, tool_usage)
        self.reply.on(ReplyChange.FINISH)

    def fail(self, error: ApiError, container: Json | None) -> None:
        self.reply.error = error.with_traceback(None)
        self.reply.container_id = container["id"] if container else None
        self.reply.on(ReplyChange.FAIL)

    def _added(self, block: Json) -> None:
        self.request.transcript.add_reply([block])
        self.reply.wake_readers()


def unread_blocks(request: Request) -> list[Json]:
    """What the model is about to read for the first time, as plain text."""
    transcript = request.transcript
    unread = [(entry.role, entry.block) for entry in transcript.unread]
    system = [] if transcript.passes else [("system", block) for block in request.system]
    if request.skills and (not transcript.passes or transcript.opens_turn):
        system.append(("system", text_block(skills_prompt(request.skills))))
    return [
        {"role": role, "type": block["type"], "text": block_text(block)}
        for role, block in system + unread
    ]


def context_events(conversation: str, request: Request) -> list[Event]:
    """How the tools and the context of the coming pass differ from what the client declared."""
    events: list[Event] = []
    if request.transcript.tool_changes:
        blocks = (entry.block for entry in request.transcript.unread)
        changes = [
            {"added" if block["type"] == "tool_addition" else "removed": changed_name(block)}
            for block in blocks
            if block["type"] in TOOL_CHANGE_TYPES
        ]
        events += [ToolsChanged(conversation, changes)] if changes else []
    if request.edits and (applied := request.context().applied_edits):
        events.append(ContextCleared(conversation, applied))
    return events


def tool_called(conversation: str, call: Json) -> ToolCalled:
    return ToolCalled(
        conversation,
        id=call["id"],
        name=call["name"],
        input=call["input"],
        runs_on="client" if call["type"] == "tool_use" else "server",
        execution=calling_code(call),
    )


def tool_answered(
    conversation: str, call: Json, result: Json, *, late: bool = False
) -> ToolAnswered:
    blocks = blocks_of(result.get("content")) if result["type"] == "tool_result" else []
    return ToolAnswered(
        conversation,
        id=call["id"],
        name=call["name"],
        content=result_text(result),
        is_error=is_error(result),
        execution=calling_code(call),
        attachments=[block["type"] for block in blocks if block["type"] != "text"],
        late=late and bool(calling_code(call)),
    )
