"""The tool types that Anthropic defines."""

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

# The server tools whose input is one string, and that string's name.
SOLE_ARGUMENTS = {PYTHON: "code", BASH: "command", WEB_SEARCH: "query", WEB_FETCH: "url"}

# Each maps a type to the one name that a tool of that type may have.
SERVER_TYPES = {
    **dict.fromkeys((LEGACY_CODE, *CODE_CALLERS), PYTHON),
    "web_search_20250305": WEB_SEARCH,
    "web_search_20260209": WEB_SEARCH,
    "web_search_20260318": WEB_SEARCH,
    "web_fetch_20250910": WEB_FETCH,
    "web_fetch_20260209": WEB_FETCH,
    "web_fetch_20260309": WEB_FETCH,
    "web_fetch_20260318": WEB_FETCH,
    "tool_search_tool_regex": REGEX_SEARCH,
    "tool_search_tool_regex_20251119": REGEX_SEARCH,
    "tool_search_tool_bm25": BM25_SEARCH,
    "tool_search_tool_bm25_20251119": BM25_SEARCH,
    "advisor_20260301": "advisor",
    "wait_20261101": "wait",
}
CLIENT_TYPES = {
    "memory_20250818": "memory",
    "bash_20241022": "bash",
    "bash_20250124": "bash",
    "text_editor_20241022": "str_replace_editor",
    "text_editor_20250124": "str_replace_editor",
    "text_editor_20250429": "str_replace_based_edit_tool",
    "text_editor_20250728": "str_replace_based_edit_tool",
    "computer_20241022": "computer",
    "computer_20250124": "computer",
    "computer_20251124": "computer",
}

_SHARED_MEMBERS = (
    "double_click", "hold_key", "key", "left_click", "left_click_drag", "left_mouse_down",
    "left_mouse_up", "middle_click", "mouse_move", "right_click", "screenshot", "scroll",
    "triple_click", "type", "wait", "zoom",
)  # fmt: skip
TOOLSET_MEMBERS = {
    "computer_toolset_20260801": (*_SHARED_MEMBERS, "cursor_position"),
    "browser_toolset_20260801": (
        *_SHARED_MEMBERS, "close_tab", "file_upload", "find", "form_input", "get_page_text",
        "hover", "javascript_exec", "list_tabs", "navigate", "new_tab", "read_console",
        "read_network", "read_page", "scroll_to", "switch_tab",
    ),
}  # fmt: skip


def toolset_name(tool_type: str) -> str:
    return tool_type.partition("_")[0]


def filters_dynamically(tool_type: str) -> bool:
    """Whether this is a web tool that code may call, and by default only code."""
    return SERVER_TYPES.get(tool_type) in (WEB_SEARCH, WEB_FETCH) and tool_type[-8:] >= "20260209"
