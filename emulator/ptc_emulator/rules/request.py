"""Rules that hold at only one endpoint: creating a message, or counting its tokens."""

from collections.abc import Iterator

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import describe_call
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.rules.structured import output_format_violations
from ptc_emulator.wire import server_tools


def generation_violations(request: Request) -> Iterator[Violation]:
    """Rules about what is to happen next, which counting tokens does not ask."""
    transcript, toolbox = request.transcript, request.toolbox
    if transcript.is_prefilled:
        if not request.model.prefill:
            yield Violation("model-lacks-prefill")
        if request.body["messages"] and transcript.seen[-1].block.get("text", "")[-1:].isspace():
            yield Violation("prefill-whitespace")
    yield from output_format_violations(request)
    for call in transcript.open_calls.values():
        tool = toolbox.by_name.get(call.block["name"])
        if call.block["type"] == "server_tool_use" and not (tool and tool.runs_on_server):
            yield Violation("server-tool-dropped", **describe_call(call))
    if request.container_id is None:
        # Code that a client call has postponed is as pending as code that waits for one.
        code_waits = any(
            call.block["name"] == server_tools.PYTHON for call in transcript.open_calls.values()
        )
        if code_waits and transcript.answers and toolbox.code_callable:
            yield Violation("container-required")
    elif toolbox.code_version is None:
        yield Violation("container-without-code")


def counting_violations(request: Request) -> Iterator[Violation]:
    tools = request.toolbox.by_name.values()
    if server_types := dict.fromkeys(tool.type for tool in tools if tool.runs_on_server):
        yield Violation("count-server-tools", types=", ".join(server_types))
    if referenced_files(request):
        yield Violation("count-file-source")


def referenced_files(request: Request) -> list[str]:
    """The files that the request's own messages show to the model."""
    sources = (attachment.source for attachment in request.transcript.attachments)
    return [source["file_id"] for source in sources if source["type"] == "file"]
