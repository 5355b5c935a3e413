"""The tools as the upstream is told of them, and the way back from its calls to ours.

The list depends on the request's `tools` alone. A list that grew with each tool search would void
the prompt cache and thinking signatures, so a found tool is described in the search's result and
called through `DISPATCHER`.
"""

import re
from functools import cached_property

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.models.base import ToolCallPart
from ptc_emulator.models.defined_tools import called_name, function_names, spelled_out
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import NotEmulated

DISPATCHER = "call_found_tool"

_DISPATCHER_DEFINITION = {
    "name": DISPATCHER,
    "description": "Call a tool that a tool search has found, with an input that fits its schema.",
    "input_schema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "input": {"type": "object"}},
        "required": ["name", "input"],
    },
}
_HOW_TO_CALL = """\
The code can call tools, as async functions that are already defined. Each takes one dict and \
returns a string: parse it with json.loads if it is JSON. Use `await` at the top level, and \
asyncio.gather for calls that don't depend on each other. A function's result reaches only the \
code, so do the filtering and arithmetic there, and print just what you need."""


class ToolTranslator:
    def __init__(self, request: Request) -> None:
        self._toolbox = toolbox = request.toolbox
        self._keeps_variables = server_tools.keeps_variables(toolbox.code_version, request.model)
        self._by_plain_name = {_plain(name): tool for name, tool in toolbox.by_name.items()}

    def definitions(self) -> list[Json]:
        toolbox = self._toolbox
        direct = (tool for tool in toolbox.visible(()) if _is_direct(tool))
        definitions = [self._definition(tool) for tool in direct]
        if any(map(_is_direct, toolbox.deferred)):
            definitions.append(dict(_DISPATCHER_DEFINITION))
        if definitions and toolbox.cache_markers:  # The marked tool may have become a function.
            definitions[-1]["cache_control"] = toolbox.cache_markers[-1]
        return definitions

    def introduce(self, name: str) -> str:
        """A tool that a search has found."""
        ways = []
        for tool in self._toolbox.named(name):
            if tool.code_callers:
                ways.append(f"In {server_tools.PYTHON}:\n{self._function(tool)}")
            if _is_direct(tool):
                through = DISPATCHER if tool.deferred else "its own name"
                ways.append(f"Through {through}:\n{_json(self._definition(tool))}")
        return "\n".join(ways) or name

    def spell(self, call: Json) -> Json:
        """The `name` and `input` with which the upstream would make this call."""
        name = called_name(call)
        tool = self._toolbox.by_name.get(name)
        if tool and tool.deferred and _is_direct(tool):
            return {"name": DISPATCHER, "input": {"name": _plain(name), "input": call["input"]}}
        return {"name": _plain(name), "input": call["input"]}

    def choice(self, tool_choice: Json) -> Json:
        if tool_choice["type"] != "tool":
            return tool_choice
        return tool_choice | {"name": self.spell({**tool_choice, "input": {}})["name"]}

    def read(self, name: str, arguments: Json) -> ToolCallPart:
        """A tool that does not exist is the agent's to refuse, as it is when Claude invents one."""
        match arguments:
            case {"name": str(found), "input": dict(inner)} if name == DISPATCHER:
                name, arguments = found, inner
        return ToolCallPart(
            self._by_plain_name.get(name) or Tool({"name": _plain(name)}), arguments
        )

    def _definition(self, tool: Tool) -> Json:
        described = _described(tool)
        paragraphs = [described.description]
        if tool.examples:  # Not every server knows `input_examples`.
            paragraphs.append("\n".join(f"Example input: {_json(each)}" for each in tool.examples))
        if tool.name == server_tools.PYTHON and tool.runs_on_server:
            paragraphs += self._code_guide()
        return {
            "name": _plain(tool.name),
            "description": "\n\n".join(filter(None, paragraphs)),
            "input_schema": described.schema,
            **({"strict": True} if tool.definition.get("strict") else {}),
        }

    def _code_guide(self) -> list[str]:
        kept = "Files and variables" if self._keeps_variables else "Files, but not variables,"
        guide = [f"{kept} are kept from one run to the next."]
        if self._toolbox.code_callable:
            guide += [_HOW_TO_CALL, *map(self._function, self._toolbox.stubs(()))]
        if any(tool.deferred for tool in self._toolbox.code_callable):
            guide.append("More functions are defined once a tool search has found them.")
        return guide

    def _function(self, tool: Tool) -> str:
        name, described = self._function_names[tool.name], _described(tool)
        lines = [
            *described.description.splitlines(),
            f"args, as JSON Schema: {_json(described.schema)}",
            *(f"Example: await {name}({example!r})" for example in tool.examples),
        ]
        return "\n    ".join([f"async def {name}(args: dict) -> str", *lines])

    @cached_property
    def _function_names(self) -> dict[str, str]:
        return function_names(self._toolbox.code_callable)


def _is_direct(tool: Tool) -> bool:
    return server_tools.DIRECT in tool.callers or tool.name == server_tools.PYTHON


def _described(tool: Tool) -> Tool:
    if described := spelled_out(tool):
        return described
    raise NotEmulated(f"with --upstream, `{tool.type}`")


def _plain(name: str) -> str:
    """An MCP server's name can hold anything, and a tool's name can't."""
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:128] or "_"


def _json(value: object) -> str:
    return orjson.dumps(value).decode()
