"""`code_execution`: Python that can call tools. This is programmatic tool calling."""

import asyncio
import random
from dataclasses import dataclass, field

from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.loop.events import record_call, record_result
from ptc_emulator.tools import web_fetch, web_search
from ptc_emulator.tools.base import ServerTool, ToolContext, ToolFailure, text_argument
from ptc_emulator.tools.execution import finish_execution
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json, text_of
from ptc_emulator.wire.ids import origin_of
from ptc_emulator.wire.seals import seal
from ptc_emulator.workspace.containers import Container
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.lifecycle import Event, State
from ptc_emulator.workspace.workspace import Workspace
from ptc_sandbox import Call, Finished, Sandbox, SandboxLost, Stub, Suspended

_WEB_TOOLS = {server_tools.WEB_SEARCH: web_search, server_tools.WEB_FETCH: web_fetch}


@dataclass(eq=False)
class Cell:
    """One execution, which may outlive the request that began it."""

    call: Json
    step: int
    sandbox: Sandbox
    workspace: Workspace
    conversation: Conversation
    tools: dict[str, Tool]
    callers: dict[str, str]
    legacy: bool
    waiting: dict[str, int] = field(default_factory=dict)  # `tool_use` id: the sandbox's call id.
    searched: bool = False
    shuffled: bool = False

    def block_for(self, call: Call, block_type: str, prefix: str) -> Json:
        return {
            "type": block_type,
            "id": self.conversation.tool_id(prefix, self.step, from_code=True),
            "name": self.tools[call.name].wire_name,
            "input": call.input,
            "caller": {"type": self.callers[call.name], "tool_id": self.call["id"]},
        }

    async def time_out(self, seconds: float) -> Json:
        try:
            return await self.result(await self.sandbox.time_out(seconds))
        except SandboxLost:
            return TOOL.failure(ToolFailure("unavailable"))

    async def result(self, finished: Finished) -> Json:
        content = await finish_execution(
            self.call, finished, self.sandbox, self.workspace, self.conversation.id
        )
        if self.searched:
            sealed = seal(content.pop("stdout").encode())
            kind = {"type": "encrypted_code_execution_result", "encrypted_stdout": sealed}
            return {"content": content | kind}
        if self.legacy:
            content["stdout"] = content["stdout"].removesuffix("\n")
        return {"content": {**content, "abort_reason": None}}


async def run(call: Json, context: ToolContext) -> Json | None:
    container = await context.container.open()
    cell = container.cell
    if isinstance(cell, Cell) and cell.call["id"] == call["id"] and context.request.answers_to_code:
        return await _resume(cell, container, context)
    return await _begin(call, container, context)


async def _begin(call: Json, container: Container, context: ToolContext) -> Json | None:
    code = text_argument(call, "code")
    request = context.request
    toolbox, version = request.toolbox, request.toolbox.code_version or ""
    offered = toolbox.stubs(request.transcript.found_tools)
    tools = [tool for tool in offered if tool.name in _WEB_TOOLS or not tool.runs_on_server]
    origin = origin_of(call["id"])
    async with context.container.running(request.transcript) as sandbox:
        cell = Cell(
            call=call,
            step=origin.step if origin else max(len(request.transcript.passes) - 1, 0),
            sandbox=sandbox,
            workspace=context.workspace,
            conversation=context.conversation,
            tools={tool.name: tool for tool in tools},
            callers={tool.name: toolbox.caller_type(tool) for tool in tools},
            legacy=version == server_tools.LEGACY_CODE,
        )
        outcome = await sandbox.run_python(
            code,
            cell_id=call["id"],
            stubs=[Stub(tool.name, _parameters(tool)) for tool in tools],
            keep_variables=version >= server_tools.PERSISTENT_CODE
            and request.model.programmatic_calls,
        )
        return await _drive(cell, outcome, container, context)


async def _resume(cell: Cell, container: Container, context: ToolContext) -> Json | None:
    if container.state is State.LATE and container.late_outcome:
        outcome = await asyncio.shield(container.late_outcome)
        container.on(Event.COLLECT)
        return outcome
    request = context.request
    results = {}
    for call, result in request.answers_to_code:
        text = results[cell.waiting[call["id"]]] = text_of(result.get("content"))
        if server_tools.WEB_FETCH in request.toolbox.by_name:
            web_fetch.note_urls(context, text, "client_tool_results", call["name"])
    async with context.container.running(request.transcript, resuming=True) as sandbox:
        return await _drive(cell, await sandbox.resume(results), container, context)


async def _drive(
    cell: Cell, outcome: Suspended | Finished, container: Container, context: ToolContext
) -> Json | None:
    """Answer web calls here and now, until the code ends or waits only for the client."""
    withheld: list[Json] = []
    while isinstance(outcome, Suspended):
        web_calls = [call for call in outcome.calls if cell.tools[call.name].runs_on_server]
        if not web_calls:
            for block in withheld:  # `excluded` applies only to code that ends in this response.
                context.emit(block)
            _suspend(cell, list(outcome.calls), context)
            container.cell = cell
            return None
        results = {call.id: await _answer(cell, call, context, withheld) for call in web_calls}
        outcome = await cell.sandbox.resume(results)
    return await cell.result(outcome)


async def _answer(cell: Cell, call: Call, context: ToolContext, withheld: list[Json]) -> str:
    tool, module = cell.tools[call.name], _WEB_TOOLS[call.name]
    block = cell.block_for(call, "server_tool_use", "srvtoolu")
    try:
        fields = await module.run(block, context)
    except ToolFailure as failure:
        fields = module.TOOL.failure(failure)
    result = module.TOOL.result(block, fields)
    text: str = module.for_code(result, tool.type)
    web_fetch.note_urls(context, text, "server_tool_results", call.name)
    cell.searched |= call.name == server_tools.WEB_SEARCH
    record_call(context.workspace.journal, context.conversation.id, block)
    record_result(context.workspace.journal, context.conversation.id, block, result)
    if tool.definition.get("response_inclusion") == "excluded":
        withheld += [block, result]
    else:
        context.emit(block)
        context.emit(result)
    return text


def _suspend(cell: Cell, calls: list[Call], context: ToolContext) -> None:
    if len(calls) > 1 and (cell.shuffled or context.fault({"shuffle"}, cell.step)):
        cell.shuffled = True
        in_order, chance = calls.copy(), random.Random(context.reply.id)
        while calls == in_order:
            chance.shuffle(calls)
    cell.waiting = {}
    for call in calls:
        block = cell.block_for(call, "tool_use", "toolu")
        cell.waiting[block["id"]] = call.id
        context.emit(block)
        record_call(context.workspace.journal, context.conversation.id, block)


def _parameters(tool: Tool) -> tuple[str, ...]:
    return (
        (server_tools.SOLE_ARGUMENTS[tool.name],) if tool.runs_on_server else tuple(tool.properties)
    )


TOOL = ServerTool("code_execution_tool_result", run, needs_container=True)
