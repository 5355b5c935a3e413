"""What the improviser passes to a tool."""

import re
from functools import lru_cache

from ptc_emulator.conversation.toolbox import Tool
from ptc_emulator.models.defined_tools import is_defined
from ptc_emulator.models.improviser.samples import samples
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.server_tools import MAX_PATTERN_LENGTH

_QUERY_LENGTH = 200
_URL = re.compile(r"https?://[^\s\"'<>`]*[^\s\"'<>`.,;:!?)\]]")
_VIEW = {"command": "view", "path": "."}
# These tools can do anything to a machine, so they only look at it.
_HARMLESS: dict[str, Json] = {
    server_tools.PYTHON: {
        "code": "import platform\n\nprint('Python', platform.python_version())\n"
    },
    server_tools.BASH: {"command": "pwd"},
    server_tools.EDITOR: _VIEW,
    "bash": {"command": "pwd"},
    "str_replace_editor": _VIEW,
    "str_replace_based_edit_tool": _VIEW,
    "memory": {"command": "view", "path": "/memories"},
    "computer": {"action": "screenshot"},
    "computer_screenshot": {},
    "browser_screenshot": {},
}


def inputs_for(tool: Tool, prompt: str, count: int = 3) -> list[Json]:
    """Inputs that differ where they can, or none if the tool can't be called sensibly."""
    # A defined tool's examples are passed over, since they may do more than look.
    if is_defined(tool):
        found = _for_defined(tool, prompt)
    else:
        found = tool.examples or _for_schema(tool, count)
    return (found * count)[:count]


def search_for(search: Tool, wanted: list[Tool]) -> Json:
    if search.name == server_tools.BM25_SEARCH:
        return {"query": " ".join(tool.name for tool in wanted)[:_QUERY_LENGTH]}
    names = [f"^{re.escape(tool.name)}$"[:MAX_PATTERN_LENGTH].rstrip("\\") for tool in wanted]
    while len("|".join(names)) > MAX_PATTERN_LENGTH:
        names.pop()
    return {"pattern": "|".join(names)}


@lru_cache(maxsize=256)
def _for_schema(tool: Tool, count: int) -> list[Json]:
    return samples({**tool.schema, "type": "object"}, count)


def _for_defined(tool: Tool, prompt: str) -> list[Json]:
    words = " ".join(prompt.split())[:_QUERY_LENGTH] or "example"
    match tool.name:
        case server_tools.WEB_SEARCH | server_tools.BM25_SEARCH:
            return [{"query": words}]
        case server_tools.REGEX_SEARCH:
            return [{"pattern": "."}]
        case server_tools.WEB_FETCH:
            return [{"url": url} for url in _URL.findall(prompt)] or [
                {"url": "https://example.com"}
            ]
        case name:
            return [_HARMLESS[name]] if name in _HARMLESS else []
