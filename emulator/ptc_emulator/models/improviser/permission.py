"""Which of an agent's tools a made-up conversation may call. They are real, and so is the data.

Nothing is inferred from what a tool's name or description seems to mean.
"""

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import MCP, Tool
from ptc_emulator.variations.plans import Decisions

_PYDANTIC_AI_NAME = "final_result"
_PYDANTIC_AI_DESCRIPTION = "The final response which ends this conversation"


def may_call(tool: Tool, request: Request, decisions: Decisions) -> bool:
    """Whether the tool is Anthropic's to run, admitted, read-only, forced, or for the answer."""
    if tool.runs_on_server and tool.type != MCP:
        return True
    return (
        decisions.admits(tool.name)
        or decisions.admits(tool.wire_name)
        or tool.annotations.get("readOnlyHint") is True
        or _is_forced(tool, request)
        or takes_the_answer(tool, request)
    )


def takes_the_answer(tool: Tool, request: Request) -> bool:
    """Like `is_for_the_answer`, for a tool that only the rest of the request gives away."""
    # Pydantic AI requires a call, and may describe the tool with the output type's docstring.
    is_documented = tool.name == _PYDANTIC_AI_NAME and request.tool_choice["type"] == "any"
    return is_for_the_answer(tool) or (is_documented and tool.type == "custom")


def is_for_the_answer(tool: Tool) -> bool:
    """Whether a framework added this tool to get the answer. No function is behind it."""
    name, description = tool.name, tool.description
    if tool.type != "custom":
        return False
    if name == _PYDANTIC_AI_NAME:
        return description == _PYDANTIC_AI_DESCRIPTION
    if name.startswith(f"{_PYDANTIC_AI_NAME}_"):  # One of several output types.
        return description.rpartition(": ")[2] == _PYDANTIC_AI_DESCRIPTION
    return (
        (name, description) == ("json", "Respond with a JSON object.")  # Vercel's AI SDK
        or (name, list(tool.properties)) == ("final_answer", ["answer"])  # smolagents
        or name == "json_tool_call"  # LiteLLM
    )


def _is_forced(tool: Tool, request: Request) -> bool:
    choice, toolbox = request.tool_choice, request.toolbox
    if choice["type"] == "tool":
        return toolbox.named(choice["name"]) == [tool]
    return choice["type"] == "any" and len(toolbox.by_name) == 1
