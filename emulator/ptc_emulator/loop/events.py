"""Journal entries for a pass of the model, a call and a result, whoever makes them."""

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.results import result_text
from ptc_emulator.journal.store import Journal
from ptc_emulator.wire.blocks import CALL_TYPES, Json, calling_code
from ptc_emulator.wire.usage import Usage


def what_is_new(request: Request) -> Json:
    """What the model is about to read for the first time, as plain text, and the tools it knows."""
    transcript = request.transcript
    unread = [(entry.role, entry.block) for entry in transcript.seen[transcript.unread_from :]]
    system = [] if transcript.passes else [("system", block) for block in request.system]
    return {
        "saw": [
            {
                "role": role,
                "type": block["type"],
                "text": result_text(block) if "tool_use_id" in block else block.get("text", ""),
            }
            for role, block in system + unread
        ],
        "tools": [tool.name for tool in request.toolbox.visible(transcript.found_tools)],
    }


def record_pass(
    journal: Journal,
    conversation: str,
    *,
    script: str | None,
    step: int,
    saw: Json,
    wrote: list[Json],
    usage: Usage,
) -> None:
    fields = {"script": script, "step": step + 1, **saw, "wrote": wrote, "usage": usage.totals()}
    journal.record("pass", conversation, None, **fields)
    for block in wrote:
        if block["type"] in CALL_TYPES:
            record_call(journal, conversation, block)


def record_call(journal: Journal, conversation: str, call: Json) -> None:
    journal.record(
        "call",
        conversation,
        id=call["id"],
        name=call["name"],
        input=call["input"],
        runs_on="client" if call["type"] == "tool_use" else "server",
        execution=calling_code(call),
    )


def record_result(journal: Journal, conversation: str, call: Json, result: Json) -> None:
    content = result.get("content")
    journal.record(
        "result",
        conversation,
        id=call["id"],
        name=call["name"],
        content=result_text(result),
        is_error=bool(
            result.get("is_error") or (isinstance(content, dict) and "error_code" in content)
        ),
        execution=calling_code(call),
    )
