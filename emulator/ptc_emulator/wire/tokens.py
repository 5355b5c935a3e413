"""Token estimates. The real tokenizer is unpublished, so these are fitted to recorded usage."""

import math
import string

import orjson

from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json, blocks_of
from ptc_emulator.wire.model_table import ModelInfo
from ptc_emulator.wire.seals import BrokenSeal, unseal

PER_MESSAGE = 4
ANSWER_PROMPT = 3
MANUAL_THINKING = 29
TOOL_PROMPT = 490
FORCED_TOOL_PROMPT = 95
PTC_PROMPT = 740
EXAMPLES_PROMPT = 70
DEFINED_TOOL_PROMPTS = {
    server_tools.LEGACY_CODE: 440,
    server_tools.PYTHON: 1775,
    server_tools.WEB_SEARCH: 1600,
    server_tools.WEB_FETCH: 700,
    server_tools.REGEX_SEARCH: 200,
    server_tools.BM25_SEARCH: 200,
    "memory": 1075,
    "bash": 245,
    "str_replace_editor": 700,
    "str_replace_based_edit_tool": 700,
    "computer": 1200,
}
# Models from 4.7 on spend this many times more tokens on the same input.
_NEW_TOKENIZER = 1.26

_PER_CALL = 35
_PER_RESULT = 15
_PER_IMAGE_OR_FILE = 1200
_SEALED_CHARACTERS_PER_TOKEN = 3
_PROSE = (string.ascii_letters + " ").encode()


def input_scale(model: ModelInfo) -> float:
    return _NEW_TOKENIZER if model.version >= (4, 7) else 1


def text_tokens(text: str) -> int:
    return _tokens(text.encode())


def json_tokens(value: object) -> int:
    return _tokens(orjson.dumps(value))


def within(text: str, tokens: int) -> str:
    """The start of `text` that fits in about so many tokens."""
    total = text_tokens(text)
    return text if total <= tokens else text[: len(text) * tokens // total]


def block_tokens(block: Json) -> int:
    match block["type"]:
        case "text" | "thinking" as kind:
            return text_tokens(block[kind])
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            return _PER_CALL + text_tokens(block["name"]) + json_tokens(block["input"])
        case "tool_result" | "mcp_tool_result" | "search_result":
            return _PER_RESULT + sum(map(block_tokens, blocks_of(block.get("content"))))
        case "document" if block["source"]["type"] == "text":
            return _PER_RESULT + text_tokens(block["source"].get("data", ""))
        case "document" | "image":
            return _PER_IMAGE_OR_FILE
        case "web_search_tool_result" if isinstance(block["content"], list):
            return sum(
                _PER_CALL + _sealed_tokens(page["encrypted_content"]) for page in block["content"]
            )
        case "code_execution_tool_result" | "bash_code_execution_tool_result":
            content = block["content"]
            printed = content.get("stdout", "") + content.get("stderr", "")
            sealed = content.get("encrypted_stdout")
            return _PER_RESULT + text_tokens(printed) + (_sealed_tokens(sealed) if sealed else 0)
        case _:
            return json_tokens(block.get("content", block))


def _sealed_tokens(value: str) -> int:
    """The real API's values can't be opened, but grow with the text in them."""
    try:
        payload = unseal(value)
    except BrokenSeal:
        return 0
    return len(value) // _SEALED_CHARACTERS_PER_TOKEN if payload is None else _tokens(payload)


def _tokens(encoded: bytes) -> int:
    symbols = len(encoded.translate(None, _PROSE))
    return math.ceil((len(encoded) - symbols) / 5 + symbols / 2)
