"""What the Python agents share: their tools, their questions, and the flag `--stream`."""

import sys

MODEL = "claude-sonnet-4-6"
THINKING = {"type": "adaptive"}
STREAM = "--stream" in sys.argv
# The second question sends the finished first turn back, which is where histories break.
QUESTIONS = ("How many bolts do we have?", "And nuts?")

CODE_EXECUTION = {"type": "code_execution_20260120", "name": "code_execution"}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
CALLERS = ["direct", CODE_EXECUTION["type"]]


def count_stock(item: str) -> str:
    """How many of an item are in stock."""
    return f"{sum(item.encode())} of {item}"


COUNT_STOCK = {
    "name": "count_stock",
    "description": count_stock.__doc__,
    "input_schema": {
        "type": "object",
        "properties": {"item": {"type": "string"}},
        "required": ["item"],
    },
    "allowed_callers": CALLERS,
}
REQUEST = {"max_tokens": 4096, "thinking": THINKING}


def result_for(arguments):
    """The fields of a `tool_result`, for agents that run their own loop."""
    if not isinstance(arguments.get("item"), str):
        return {"content": "`item` must be a string.", "is_error": True}
    return {"content": count_stock(arguments["item"])}


def require(reason, finished):
    if reason != finished:
        raise RuntimeError(f"the turn ended with {reason}")
