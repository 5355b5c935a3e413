"""The tools that run on Anthropic's server: one row of static facts for each."""

from typing import NamedTuple

from ptc_emulator.wire.blocks import Json, text_block
from ptc_emulator.wire.model_table import ModelInfo

DIRECT = "direct"
LEGACY_CODE = "code_execution_20250522"
FIRST_CODE_CALLER = "code_execution_20250825"
PERSISTENT_CODE = "code_execution_20260120"
CODE_CALLERS = (FIRST_CODE_CALLER, PERSISTENT_CODE, "code_execution_20260521")

PYTHON = "code_execution"
BASH = "bash_code_execution"
EDITOR = "text_editor_code_execution"
WEB_SEARCH = "web_search"
WEB_FETCH = "web_fetch"
REGEX_SEARCH = "tool_search_tool_regex"
BM25_SEARCH = "tool_search_tool_bm25"
MCP_CONNECTOR = "mcp"

MAX_PATTERN_LENGTH = 200  # Of a regex search.

TEXT: Json = {"type": "string"}
NUMBER: Json = {"type": "integer"}
FILE_FIELDS: Json = {
    "path": TEXT,
    "file_text": {**TEXT, "description": "For create."},
    "old_str": {**TEXT, "description": "For str_replace. It must appear exactly once."},
    "new_str": {**TEXT, "description": "For str_replace."},
    "view_range": {"type": "array", "items": NUMBER, "description": "[first, last], from 1."},
}
_FINDS_TOOLS = "Find more tools by their names, descriptions and arguments, and load them."


class ToolFailure(Exception):
    """Becomes the tool's `..._tool_result_error`, in a response with status 200."""

    def __init__(self, code: str, message: str | None = None) -> None:
        super().__init__(code)
        self.code = code
        self.message = message


class ServerToolSpec(NamedTuple):
    result_type: str
    description: str  # For a model that was not trained on the tool.
    properties: Json  # Of its input. The first is required.
    types: tuple[str, ...] = ()  # What declares it in a request. Others come with code execution.
    tokens: int = 0  # What declaring it adds to the prompt, on the older tokenizer.
    script_field: str | None = None  # The field of a step that gives its one argument.
    needs_container: bool = False
    explains_failures: bool = False  # Whether its errors have an `error_message`.
    names_caller: bool = False  # Whether its result has a `caller`.

    def failure(self, failure: ToolFailure) -> Json:
        """The fields of a result that reports this failure."""
        if self.result_type == "mcp_tool_result":
            return {"is_error": True, "content": [text_block(failure.message or failure.code)]}
        content = {"type": f"{self.result_type}_error", "error_code": failure.code}
        if self.explains_failures and failure.message:
            content["error_message"] = failure.message
        return {"content": content}

    def result(self, call: Json, fields: Json) -> Json:
        """The block that answers `call` with these fields."""
        caller = {"caller": call.get("caller") or {"type": DIRECT}} if self.names_caller else {}
        return {"type": self.result_type, "tool_use_id": call["id"], **fields, **caller}


SERVER_TOOLS = {
    PYTHON: ServerToolSpec(
        "code_execution_tool_result",
        "Run Python in a sandbox with no network. You see only what the code prints.",
        {"code": TEXT},
        types=(LEGACY_CODE, *CODE_CALLERS),
        tokens=1775,
        script_field="code",
        needs_container=True,
    ),
    BASH: ServerToolSpec(
        "bash_code_execution_tool_result",
        "Run a bash command in the sandbox. Uploaded files are in $INPUT_DIR, and files that you "
        "put in $OUTPUT_DIR are given to the user.",
        {"command": TEXT},
        script_field="bash",
        needs_container=True,
    ),
    EDITOR: ServerToolSpec(
        "text_editor_code_execution_tool_result",
        "View, create and edit files in the sandbox.",
        {"command": {**TEXT, "enum": ["view", "create", "str_replace"]}, **FILE_FIELDS},
        needs_container=True,
        explains_failures=True,
    ),
    WEB_SEARCH: ServerToolSpec(
        "web_search_tool_result",
        "Search the web. The result is a JSON list of pages.",
        {"query": TEXT},
        types=("web_search_20250305", "web_search_20260209", "web_search_20260318"),
        tokens=1700,
        script_field="web_search",
        names_caller=True,
    ),
    WEB_FETCH: ServerToolSpec(
        "web_fetch_tool_result",
        "Fetch a page whose URL has appeared in the conversation. The result is JSON.",
        {"url": TEXT},
        types=tuple(f"web_fetch_{day}" for day in (20250910, 20260209, 20260309, 20260318)),
        tokens=530,
        script_field="web_fetch",
        names_caller=True,
    ),
    REGEX_SEARCH: ServerToolSpec(
        "tool_search_tool_result",
        _FINDS_TOOLS,
        {
            "pattern": {**TEXT, "description": "A Python regular expression. Case is ignored."},
            "limit": NUMBER,
        },
        types=(REGEX_SEARCH, "tool_search_tool_regex_20251119"),
        tokens=220,
        explains_failures=True,
    ),
    BM25_SEARCH: ServerToolSpec(
        "tool_search_tool_result",
        _FINDS_TOOLS,
        {"query": TEXT, "limit": NUMBER},
        types=(BM25_SEARCH, "tool_search_tool_bm25_20251119"),
        tokens=190,
        explains_failures=True,
    ),
    MCP_CONNECTOR: ServerToolSpec("mcp_tool_result", "", {}),
}

# Each type, with the one name that a tool of that type may have.
SERVER_TYPES = {
    **{tool_type: name for name, spec in SERVER_TOOLS.items() for tool_type in spec.types},
    "advisor_20260301": "advisor",
    "wait_20261101": "wait",
}
# The tools whose input is one string, and that string's name.
SOLE_ARGUMENTS = {
    name: next(iter(spec.properties)) for name, spec in SERVER_TOOLS.items() if spec.script_field
}
TOOLS_BY_SCRIPT_FIELD = {
    spec.script_field: name for name, spec in SERVER_TOOLS.items() if spec.script_field
}


def server_tool_of(call: Json) -> str:
    """The key in `SERVER_TOOLS` of the tool that runs this call."""
    return MCP_CONNECTOR if call["type"] == "mcp_tool_use" else str(call["name"])


def keeps_variables(code_version: str | None, model: ModelInfo) -> bool:
    """Whether Python's variables last from one execution to the next."""
    return (code_version or "") >= PERSISTENT_CODE and model.programmatic_calls


def filters_dynamically(tool_type: str) -> bool:
    """Whether this is a web tool that code may call, and by default only code."""
    return SERVER_TYPES.get(tool_type) in (WEB_SEARCH, WEB_FETCH) and tool_type[-8:] >= "20260209"
