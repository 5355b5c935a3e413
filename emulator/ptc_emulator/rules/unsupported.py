"""Requests that the real API accepts and the emulator can't honour. docs/api.md lists them."""

from ptc_emulator.conversation.request import Request
from ptc_emulator.wire.errors import NotEmulated

_TOOLS = {"advisor": "the advisor tool", "wait": "asynchronous tool calling (the wait tool)"}


def refuse_what_is_not_emulated(request: Request) -> None:
    body, transcript = request.body, request.transcript
    calls = (call.block for call in transcript.open_calls.values())
    pending = {call["name"] for call in calls if call["type"] == "server_tool_use"}
    for name, feature in _TOOLS.items():
        if name in pending or ((tool := request.toolbox.by_name.get(name)) and tool.runs_on_server):
            raise NotEmulated(feature)
    if (body.get("resumption") or {}).get("type") == "enabled":
        raise NotEmulated("`resumption`")
