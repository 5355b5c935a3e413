"""The events for a pass of the model, a call and a result, whoever makes them."""

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.results import block_text, is_error, result_text
from ptc_emulator.journal.events import ToolAnswered, ToolCalled
from ptc_emulator.wire.blocks import Json, calling_code


def unread_blocks(request: Request) -> list[Json]:
    """What the model is about to read for the first time, as plain text."""
    transcript = request.transcript
    unread = [(entry.role, entry.block) for entry in transcript.seen[transcript.unread_from :]]
    system = [] if transcript.passes else [("system", block) for block in request.system]
    return [
        {"role": role, "type": block["type"], "text": block_text(block)}
        for role, block in system + unread
    ]


def tool_called(conversation: str, call: Json) -> ToolCalled:
    return ToolCalled(
        conversation,
        id=call["id"],
        name=call["name"],
        input=call["input"],
        runs_on="client" if call["type"] == "tool_use" else "server",
        execution=calling_code(call),
    )


def tool_answered(conversation: str, call: Json, result: Json) -> ToolAnswered:
    return ToolAnswered(
        conversation,
        id=call["id"],
        name=call["name"],
        content=result_text(result),
        is_error=is_error(result),
        execution=calling_code(call),
    )
