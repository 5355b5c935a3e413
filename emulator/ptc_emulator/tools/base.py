"""What a server tool is, and what it may use while it runs."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ptc_emulator.conversation.request import Request
from ptc_emulator.variations.faults import Fault
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.reply import Reply
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.workspace import Workspace

if TYPE_CHECKING:
    from ptc_emulator.tools.mcp import McpServers
    from ptc_emulator.tools.web_pages import Web
    from ptc_emulator.workspace.container_use import ContainerLease


@dataclass
class ToolContext:
    request: Request
    reply: Reply
    workspace: Workspace
    conversation: Conversation
    container: "ContainerLease"
    web: "Web"
    mcp: "McpServers"

    def emit(self, block: Json) -> None:
        self.reply.add_whole(block)
        self.request.transcript.add_reply([block])

    def definition(self, name: str) -> Json:
        tool = self.request.toolbox.by_name.get(name)
        if tool is None:  # Only `--allow server-tool-dropped` lets such a call get this far.
            raise ToolFailure("unavailable")
        return tool.definition

    def fault(self, types: Collection[str], step: int) -> Fault | None:
        """The fault that strikes here, if the step or the control API asked for one."""
        faults, script = self.workspace.faults, self.conversation.script
        fault = faults.take_from_step(types, script, step) or faults.take_queued(types)
        return self.workspace.fired(fault, self.conversation)


class ToolFailure(Exception):
    """Becomes the tool's `..._tool_result_error`, in a response with status 200."""

    def __init__(self, code: str, message: str | None = None) -> None:
        super().__init__(code)
        self.code = code
        self.message = message


@dataclass(frozen=True)
class ServerTool:
    result_type: str
    # From the call's block to the result block's own fields, or None if it waits for the client.
    run: Callable[[Json, ToolContext], Awaitable[Json | None]]
    needs_container: bool = False
    explains_failures: bool = False  # Whether its errors have an `error_message`.
    names_caller: bool = False

    def failure(self, failure: ToolFailure) -> Json:
        if self.result_type == "mcp_tool_result":
            text = failure.message or failure.code
            return {"is_error": True, "content": [{"type": "text", "text": text}]}
        content = {"type": f"{self.result_type}_error", "error_code": failure.code}
        if self.explains_failures and failure.message:
            content["error_message"] = failure.message
        return {"content": content}

    def result(self, call: Json, fields: Json) -> Json:
        caller = {"caller": call.get("caller") or {"type": "direct"}} if self.names_caller else {}
        return {"type": self.result_type, "tool_use_id": call["id"], **fields, **caller}


def text_argument(call: Json, name: str) -> str:
    value = call["input"].get(name)
    if not isinstance(value, str):
        raise ToolFailure("invalid_tool_input", f"`{name}` must be a string")
    return value
