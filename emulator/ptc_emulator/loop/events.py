"""The events for a pass of the model, a call and a result, whoever makes them."""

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
