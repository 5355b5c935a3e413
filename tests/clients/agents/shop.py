"""What the Python agents share: one tool, and a command line of `[--stream] QUESTION...`."""

import sys

MODEL = "claude-sonnet-4-6"
STREAM = "--stream" in sys.argv
QUESTIONS = [argument for argument in sys.argv[1:] if not argument.startswith("--")]

CODE_EXECUTION = {"type": "code_execution_20260120", "name": "code_execution"}
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
COUNT_STOCK = {
    "name": "count_stock",
    "description": "How many of an item are in stock, as a number.",
    "input_schema": {
        "type": "object",
        "properties": {"item": {"type": "string"}},
        "required": ["item"],
    },
    "allowed_callers": [CODE_EXECUTION["type"]],
}


def count_stock(item: str) -> str:
    """How many of an item are in stock, as a number."""
    return str({"bolts": 400, "nuts": 30, "washers": 2}[item])
