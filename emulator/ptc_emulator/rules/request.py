"""Rules that weigh one part of a request against another, in the real API's order."""

from collections import Counter
from collections.abc import Iterator

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import describe_call
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.rules.thinking import thinking_violations
from ptc_emulator.wire import client_tools, server_tools
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.headers import NEW_VERSION
from ptc_emulator.wire.ids import origin_of

MAX_CACHE_MARKERS = 4
_NEW_VERSION_RULES = ("assistant-document", "user-citations")


def option_violations(request: Request) -> Iterator[Violation]:
    yield from _model_violations(request)
    yield from _tool_choice_violations(request)
    yield from _mcp_violations(request)
    if request.headers.version == NEW_VERSION:
        for field in ("temperature", "top_k", "top_p"):
            if request.body.get(field) is not None:
                yield Violation("sampling-removed", field=field)
    container = request.body.get("container")
    legacy = request.toolbox.code_version == server_tools.LEGACY_CODE
    if legacy and isinstance(container, dict) and not container.get("skills"):
        yield Violation("container-object")


def history_violations(request: Request, found: list[Violation]) -> Iterator[Violation]:
    transcript = request.transcript
    if not request.body["messages"] and not transcript.open_calls:
        yield Violation("messages-empty")
    for violation in found:
        if request.headers.version == NEW_VERSION or violation.rule.id not in _NEW_VERSION_RULES:
            yield violation
    yield from _answer_violations(request)
    yield from thinking_violations(request)
    servers = tuple(f"{entry['mcp_server_name']}_" for entry in request.toolbox.mcp_toolsets)
    for name in transcript.found_tools:
        if not (name.startswith(servers) or request.toolbox.named(name)):
            yield Violation("reference-unknown", name=name)
    markers = len(request.toolbox.cache_markers) + transcript.cache_markers
    markers += sum(bool(part.get("cache_control")) for part in (request.body, *request.system))
    if markers > MAX_CACHE_MARKERS:
        yield Violation("cache-markers", count=markers)


def generation_violations(request: Request) -> Iterator[Violation]:
    """Rules about what is to happen next, which counting tokens does not ask."""
    transcript, toolbox = request.transcript, request.toolbox
    if transcript.is_prefilled and not request.model.prefill:
        yield Violation("model-lacks-prefill")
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


def restore_callers(messages: list[Json]) -> None:
    """With `ptc-caller-dropped` off, our own ids say which calls the latest code made."""
    caller = None
    for block in (block for message in messages for block in blocks_of(message.get("content"))):
        if block["type"] == "server_tool_use" and block["name"] == server_tools.PYTHON:
            caller = {"type": server_tools.PERSISTENT_CODE, "tool_id": block["id"]}
        elif block["type"] == "tool_use" and _has_lost_its_caller(block):
            block["caller"] = caller


def _has_lost_its_caller(call: Json) -> bool:
    return not calling_code(call) and bool((origin := origin_of(call["id"])) and origin.from_code)


def referenced_files(request: Request) -> list[str]:
    """The files that the new messages show to the model."""
    return [
        block["source"].get("file_id", "")
        for entry in map(request.transcript.seen.__getitem__, request.transcript.notable)
        for block in (
            blocks_of(entry.block.get("content"))
            if entry.block["type"] == "tool_result"
            else [entry.block]
        )
        if block["type"] in ("image", "document") and block["source"]["type"] == "file"
    ]


def _model_violations(request: Request) -> Iterator[Violation]:
    model, toolbox = request.model, request.toolbox
    if toolbox.code_callable and not model.programmatic_calls:
        names = ", ".join(tool.name for tool in toolbox.code_callable)
        yield Violation("model-lacks-ptc", model=model.id, names=names)
    for refused in model.refused_tool_types:
        if any(tool.type == refused for tool in toolbox.declared):
            every_type = {
                *client_tools.CLIENT_TYPES,
                *server_tools.SERVER_TYPES,
                *client_tools.TOOLSET_MEMBERS,
            }
            others = ", ".join(sorted(every_type - set(model.refused_tool_types)))
            yield Violation("model-lacks-tool", model=model.id, type=refused, others=others)
    if request.forces_tool and not model.forced_tool_use:
        yield Violation("model-lacks-forced-tools")
    if request.thinking["type"] == "enabled" and "enabled" not in model.thinking_types:
        yield Violation("model-lacks-manual-thinking")
    if request.thinking["type"] == "adaptive" and "adaptive" not in model.thinking_types:
        yield Violation("model-lacks-adaptive-thinking")


def _tool_choice_violations(request: Request) -> Iterator[Violation]:
    choice, toolbox = request.tool_choice, request.toolbox
    if choice["type"] == "any" and not toolbox.definitions:
        yield Violation("tool-choice-without-tools")
    if choice["type"] == "tool":
        tool = toolbox.by_name.get(choice["name"])
        if tool and server_tools.DIRECT not in tool.callers:
            yield Violation("ptc-forced", name=tool.name, callers=list(tool.callers))
        elif (tool is None or tool.group) and not toolbox.mcp_toolsets:
            yield Violation("tool-choice-unknown", name=choice["name"])
    if choice.get("disable_parallel_tool_use") and toolbox.code_callable:
        yield Violation("ptc-parallel-disabled")
    if request.forces_tool and request.thinking["type"] == "enabled":
        yield Violation("thinking-forced-tool")


def _mcp_violations(request: Request) -> Iterator[Violation]:
    servers = request.body.get("mcp_servers", [])
    if not servers and not request.toolbox.mcp_toolsets:
        return
    toolsets = Counter(entry["mcp_server_name"] for entry in request.toolbox.mcp_toolsets)
    needs_toolsets = request.headers.betas.isdisjoint({"mcp-client-2025-04-04"})
    for index, server in enumerate(servers):
        if not server["url"].startswith("https://"):
            yield Violation("mcp-url", index=index)
        if toolsets.pop(server["name"], 0) != 1 and needs_toolsets:
            yield Violation("mcp-toolset", name=server["name"])
    for name in toolsets:
        yield Violation("mcp-toolset", name=name)


def _answer_violations(request: Request) -> Iterator[Violation]:
    path = f"messages.{max(len(request.body['messages']) - 1, 0)}"
    for call, result in request.transcript.answers:
        if result.get("status") == "running" and "wait" not in request.toolbox.by_name:
            yield Violation("result-status", path=path, reason="`running` needs the wait tool")
        if _has_lost_its_caller(call):
            yield Violation("ptc-caller-dropped", path="messages", id=call["id"])
