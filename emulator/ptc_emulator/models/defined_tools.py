"""The tools that Anthropic defines, spelled out for models that were not trained on them."""

from dataclasses import replace

from ptc_emulator.conversation.toolbox import MCP, Tool
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.server_tools import FILE_FIELDS, NUMBER, SERVER_TOOLS, TEXT
from ptc_sandbox.stubs import Stub, by_identifier


def _define(description: str, /, **properties: Json) -> Json:
    """The first property is the required one."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"description": description, "input_schema": schema}


def _editor(description: str, *more_commands: str, **more_fields: Json) -> Json:
    command = {**TEXT, "enum": ["view", "create", "str_replace", "insert", *more_commands]}
    insertion = {"insert_line": NUMBER, "insert_text": TEXT}
    return _define(description, command=command, **FILE_FIELDS, **insertion, **more_fields)


_CLIENT_EDITOR = _editor("View, create and edit files.")
_DEFINITIONS = {
    **{name: _define(spec.description, **spec.properties) for name, spec in SERVER_TOOLS.items()},
    "bash": _define("Run a command in the user's bash session.", command=TEXT),
    "str_replace_editor": _CLIENT_EDITOR,
    "str_replace_based_edit_tool": _CLIENT_EDITOR,
    "memory": _editor(
        "Keep notes between conversations, as files under /memories. View that folder first.",
        "delete",
        "rename",
        old_path=TEXT,
        new_path=TEXT,
    ),
}


def is_defined(tool: Tool) -> bool:
    return tool.type not in ("custom", MCP)


def spelled_out(tool: Tool) -> Tool | None:
    """The tool with a description and a schema. None for those that drive a screen."""
    if not is_defined(tool):
        return tool
    definition = _DEFINITIONS.get(tool.name)
    return replace(tool, definition=tool.definition | definition) if definition else None


def function_names(tools: list[Tool]) -> dict[str, str]:
    """What code calls each of these tools, by the tool's name."""
    table = by_identifier(Stub(tool.name) for tool in tools)
    return {name: identifier for identifier, (name, _) in table.items()}


def called_name(call: Json) -> str:
    """The toolbox's name for the tool in a call block."""
    group = call.get("server_name") or call.get("toolset_name")
    return f"{group}_{call['name']}" if group else str(call["name"])
