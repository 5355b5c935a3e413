"""The tools that run on Anthropic's server."""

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

MAX_PATTERN_LENGTH = 200  # Of a regex search.

# Each type, with the one name that a tool of that type may have.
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


def filters_dynamically(tool_type: str) -> bool:
    """Whether this is a web tool that code may call, and by default only code."""
    return SERVER_TYPES.get(tool_type) in (WEB_SEARCH, WEB_FETCH) and tool_type[-8:] >= "20260209"
