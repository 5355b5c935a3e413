"""What each part of a prompt costs in tokens: documented, or else fitted to recorded usage."""

from typing import NamedTuple

from ptc_emulator.wire import media
from ptc_emulator.wire.blocks import Json, blocks_of
from ptc_emulator.wire.model_table import ModelInfo
from ptc_emulator.wire.seals import BrokenSeal, unseal
from ptc_emulator.wire.tokenizers import Tokenizer

PER_MESSAGE = 3

# The server's own prompts, on the older tokenizer.
MANUAL_THINKING = 29
OUTPUT_FORMAT = 108
CITATIONS = 550
TASK_BUDGET = 26
PTC_PROMPT = 740
EXAMPLES_PROMPT = 70
LEGACY_CODE_PROMPT = 440
CLIENT_TOOL_PROMPTS = {
    "memory": 1075,
    "bash": 245,
    "str_replace_editor": 705,
    "str_replace_based_edit_tool": 750,
    "computer": 1220,
}
TOOLSET_MEMBER = 200

PER_TOOL = 7
_PER_CALL = 30
_PER_ARGUMENT = 12
_PER_RESULT = 10
_PER_SOURCE = 42
_PER_THOUGHT = 12
_PER_IMAGE = 3
_PER_TOOL_CHANGE = 80
_SUMMARY_PROMPT = 95
_PER_PDF_PAGE = 1550
_PDF_CHARACTERS_PER_TOKEN = 2.7
# What a URL or a file id points to is never read, so it counts as a typical one in the recordings.
_UNSEEN_IMAGE = 280
_UNSEEN_DOCUMENT = 2300
_SEALED_CHARACTERS_PER_TOKEN = 3.5
# A real signature holds the whole thought, of which the text may be a summary, or nothing.
_SIGNATURE_OVERHEAD = 300
_SIGNATURE_CHARACTERS_PER_TOKEN = 5


class ModelPrompts(NamedTuple):
    """The server's prompts that differ from model to model."""

    tools: int
    forced_tools: int  # In place of `tools`, if `tool_choice` forces a call.
    answer: int = 4
    adaptive_thinking: int = 0
    deferred_tools: int = 0


_NEWEST_PROMPTS = ModelPrompts(286, 406, answer=3, deferred_tools=80)
_PROMPTS_BY_VERSION = {
    (3, 5): ModelPrompts(264, 355),
    **dict.fromkeys([(3, 7), (4,), (4, 0), (4, 1)], ModelPrompts(313, 315)),
    (4, 5): ModelPrompts(496, 588),
    (4, 6): ModelPrompts(497, 589, adaptive_thinking=17),
    (4, 7): ModelPrompts(675, 804, answer=8),
    (4, 8): _NEWEST_PROMPTS._replace(tools=290, forced_tools=410),
}
_SONNET_5_PROMPTS = _NEWEST_PROMPTS._replace(tools=354, forced_tools=474)


def prompts_of(model: ModelInfo) -> ModelPrompts:
    if (model.line, model.version) == ("sonnet", (5,)):
        return _SONNET_5_PROMPTS
    return _PROMPTS_BY_VERSION.get(model.version, _NEWEST_PROMPTS)


def block_tokens(block: Json, tokenizer: Tokenizer) -> int:
    match block["type"]:
        case "text":
            return tokenizer.text(block["text"])
        case "tool_use" | "server_tool_use" | "mcp_tool_use":
            arguments = block["input"]
            markup = _PER_CALL + _PER_ARGUMENT * len(arguments)
            return markup + tokenizer.json([block["name"], arguments])
        case "tool_result" | "mcp_tool_result":
            return _PER_RESULT + _content_tokens(block, tokenizer)
        case "thinking" | "redacted_thinking":
            sealed = len(block.get("signature") or block.get("data", "")) - _SIGNATURE_OVERHEAD
            shown = tokenizer.text(block.get("thinking", ""))
            return _PER_THOUGHT + max(shown, sealed // _SIGNATURE_CHARACTERS_PER_TOKEN)
        case "image":
            size = media.image_size(block["source"].get("data", ""))
            return _PER_IMAGE + (tokenizer.image(*size) if size else _UNSEEN_IMAGE)
        case "document" | "search_result":
            labels = f"{block.get('title') or ''}{block.get('context') or ''}"
            return _PER_SOURCE + tokenizer.text(labels) + _source_tokens(block, tokenizer)
        case _:
            return _server_block_tokens(block, tokenizer)


def _server_block_tokens(block: Json, tokenizer: Tokenizer) -> int:
    match block:
        case {"type": "web_search_tool_result", "content": [*pages]}:
            sealed = (_sealed_tokens(page["encrypted_content"], tokenizer) for page in pages)
            return _PER_SOURCE * len(pages) + sum(sealed)
        case {"type": "web_fetch_tool_result", "content": {"content": document}}:
            return block_tokens(document, tokenizer)
        case {"content": {"return_code": _} as run}:
            printed = tokenizer.text(run.get("stdout", "") + run.get("stderr", ""))
            hidden = run.get("encrypted_stdout")
            return _PER_RESULT + printed + (_sealed_tokens(hidden, tokenizer) if hidden else 0)
        case {"type": "compaction"}:
            summary = block.get("content")
            return _SUMMARY_PROMPT + tokenizer.text(summary) if summary else 0
        case {"type": "tool_addition" | "tool_removal"}:
            return _PER_TOOL_CHANGE  # The tool itself counts among the tools.
    return tokenizer.json(block.get("content", block))


def _content_tokens(holder: Json, tokenizer: Tokenizer) -> int:
    content = holder.get("content")
    if isinstance(content, str):
        return tokenizer.text(content)
    return sum(block_tokens(part, tokenizer) for part in blocks_of(content))


def _source_tokens(block: Json, tokenizer: Tokenizer) -> int:
    match block["source"]:
        case str(address):
            return tokenizer.text(address) + _content_tokens(block, tokenizer)
        case {"type": "text", "data": text}:
            return tokenizer.text(text)
        case {"type": "base64", "data": data}:
            pages, characters = media.pdf_extent(data)
            text = tokenizer.prompt(round(characters / _PDF_CHARACTERS_PER_TOKEN))
            return pages * _PER_PDF_PAGE + text
        case {"type": "content"} as source:
            return _content_tokens(source, tokenizer)
    return _UNSEEN_DOCUMENT


def _sealed_tokens(value: str, tokenizer: Tokenizer) -> int:
    """The real API's values can't be opened, but grow with the text in them."""
    try:
        payload = unseal(value)
    except BrokenSeal:
        return 0
    if payload is None:
        return tokenizer.prompt(round(len(value) / _SEALED_CHARACTERS_PER_TOKEN))
    return tokenizer.encoded(payload)
