"""The tools that Anthropic defines, spelled out for models that were not trained on them."""

from dataclasses import replace

from ptc_emulator.conversation.toolbox import MCP, Tool
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_sandbox.stubs import Stub, by_identifier

_TEXT: Json = {"type": "string"}
_NUMBER: Json = {"type": "integer"}
_FILE_FIELDS: Json = {
    "path": _TEXT,
    "file_text": {**_TEXT, "description": "For create."},
    "old_str": {**_TEXT, "description": "For str_replace. It must appear exactly once."},
    "new_str": {**_TEXT, "description": "For str_replace."},
    "view_range": {"type": "array", "items": _NUMBER, "description": "[first, last], from 1."},
}
_INSERT_FIELDS: Json = {"insert_line": _NUMBER, "insert_text": _TEXT}
_FINDS_TOOLS = "Find more tools by their names, descriptions and arguments, and load them."


def _define(description: str, /, **properties: Json) -> Json:
    """The first property is the required one."""
    schema = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"description": description, "input_schema": schema}


def _commands(*more: str) -> Json:
    return {**_TEXT, "enum": ["view", "create", "str_replace", *more]}


_CLIENT_EDITOR = _define(
    "View, create and edit files.", command=_commands("insert"), **_FILE_FIELDS, **_INSERT_FIELDS
)
_DEFINITIONS = {
    server_tools.PYTHON: _define(
        "Run Python in a sandbox with no network. You see only what the code prints.", code=_TEXT
    ),
    server_tools.BASH: _define(
        "Run a bash command in the sandbox. Uploaded files are in $INPUT_DIR, and files that you "
        "put in $OUTPUT_DIR are given to the user.",
        command=_TEXT,
    ),
    server_tools.EDITOR: _define(
        "View, create and edit files in the sandbox.", command=_commands(), **_FILE_FIELDS
    ),
    server_tools.REGEX_SEARCH: _define(
        _FINDS_TOOLS,
        pattern={**_TEXT, "description": "A Python regular expression. Case is ignored."},
        limit=_NUMBER,
    ),
    server_tools.BM25_SEARCH: _define(_FINDS_TOOLS, query=_TEXT, limit=_NUMBER),
    server_tools.WEB_SEARCH: _define(
        "Search the web. The result is a JSON list of pages.", query=_TEXT
    ),
    server_tools.WEB_FETCH: _define(
        "Fetch a page whose URL has appeared in the conversation. The result is JSON.", url=_TEXT
    ),
    "bash": _define("Run a command in the user's bash session.", command=_TEXT),
    "str_replace_editor": _CLIENT_EDITOR,
    "str_replace_based_edit_tool": _CLIENT_EDITOR,
    "memory": _define(
        "Keep notes between conversations, as files under /memories. View that folder first.",
        command=_commands("insert", "delete", "rename"),
        **_FILE_FIELDS,
        **_INSERT_FIELDS,
        old_path=_TEXT,
        new_path=_TEXT,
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
