"""What the model has seen, as plain messages.

Each block is rewritten by itself, from the fields that mean something. So it reads the same in
the response that wrote it and in every later request, however the client stores it.
"""

import base64
import re
from itertools import groupby

from ptc_emulator.conversation.results import execution_outcome, is_error, result_text
from ptc_emulator.conversation.transcript import ContextBlock
from ptc_emulator.models.upstream.tools import ToolTranslator
from ptc_emulator.wire.blocks import CALL_TYPES, Json, blocks_of, text_block
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.files import Files

MAX_INLINED_BYTES = 32 << 20
_GONE = "[This file no longer exists.]"


class History:
    def __init__(self, translator: ToolTranslator, files: Files) -> None:
        self._translator = translator
        self._files = files

    def messages(self, seen: list[ContextBlock]) -> list[Json]:
        turns = [(_role(entry), self.plain(entry.block)) for entry in seen]
        messages = []
        for role, run in groupby((turn for turn in turns if turn[1]), key=lambda turn: turn[0]):
            blocks = [block for _, block in run if block]
            blocks.sort(key=lambda block: block["type"] != "tool_result")
            messages.append({"role": role, "content": blocks})
        return messages

    def plain(self, block: Json) -> Json | None:
        rewritten = self._rewrite(block)
        if rewritten and block.get("cache_control"):
            return rewritten | {"cache_control": block["cache_control"]}
        return rewritten

    def _rewrite(self, block: Json) -> Json | None:
        if block["type"] in CALL_TYPES:
            return {
                "type": "tool_use",
                "id": _call_id(block["id"]),
                **self._translator.spell(block),
            }
        if "tool_use_id" in block:
            return self._result(block)
        match block:
            case {"type": "text", "text": text}:
                return text_block(text) if text.strip() else None
            case {"type": "compaction", "content": str(summary)}:
                return text_block(
                    f"[A summary of the conversation so far. Go on from it.]\n{summary}"
                )
            case {"type": "tool_reference", "tool_name": name}:
                return text_block(self._translator.introduce(name))
            case {"type": "container_upload", "file_id": file_id}:
                stored = self._files.by_id.get(file_id)
                return text_block(f"[Uploaded: $INPUT_DIR/{stored.filename}]" if stored else _GONE)
            case {"source": {"type": "file", "file_id": file_id}}:
                source = self._inlined(file_id, block["type"])
                return _without_nulls(block) | {"source": source} if source else text_block(_GONE)
            case {
                "type": "thinking" | "redacted_thinking" | "image" | "document" | "search_result"
            }:
                return _without_nulls(block)
            case _:
                return None  # Bookkeeping, such as an MCP server's listing.

    def _result(self, block: Json) -> Json:
        parts = [part for each in _parts(block) if (part := self.plain(each))]
        only_text = all(part.keys() == {"type", "text"} for part in parts)
        return {
            "type": "tool_result",
            "tool_use_id": _call_id(block["tool_use_id"]),
            # A string is the one form that every server reads.
            "content": "\n\n".join(part["text"] for part in parts) if only_text else parts,
            **({"is_error": True} if is_error(block) else {}),
        }

    def _inlined(self, file_id: str, block_type: str) -> Json | None:
        """The upstream has no way to reach our Files API."""
        if not (stored := self._files.by_id.get(file_id)):
            return None
        if stored.size > MAX_INLINED_BYTES:
            limit = MAX_INLINED_BYTES >> 20
            raise UsageError(f"{file_id} is over {limit} MB, the most that is sent to an upstream.")
        data = stored.read()
        if block_type == "document" and stored.mime_type != "application/pdf":
            text = data.decode(errors="replace")
            return {"type": "text", "media_type": "text/plain", "data": text}
        encoded = base64.b64encode(data).decode()
        return {"type": "base64", "media_type": stored.mime_type, "data": encoded}


def _parts(result: Json) -> list[Json]:
    match result:
        case {"type": "tool_result" | "mcp_tool_result"}:
            return blocks_of(result.get("content"))
        case {"content": {"error_code": code} as error}:
            return [text_block(": ".join(filter(None, [code, error.get("error_message")])))]
        case {"content": {"return_code": _}}:
            return [text_block(_printed(execution_outcome(result)))]
        case {"content": {"tool_references": references}}:
            found = [{**each, "type": "tool_reference"} for each in references]
            return found or [text_block("No tools were found.")]
        case {"content": {"type": "web_fetch_result", "content": {"source": {"type": "text"}}}}:
            document = result["content"]["content"]
            return [text_block(document.get("title") or ""), text_block(document["source"]["data"])]
        case {"content": {"file_type": "image" | "pdf" as kind}}:
            return [text_block(f"This is a binary file ({kind}). Read it with code.")]
        case {"content": {"file_type": _, "content": text}}:
            return [text_block(text)]
        case {"type": "text_editor_code_execution_tool_result"}:
            return [text_block("The file was saved.")]
        case _:
            return [text_block(result_text(result))]


def _printed(outcome: Json) -> str:
    sections = [outcome["stdout"]]
    if outcome["stderr"]:
        sections.append(f"[stderr]\n{outcome['stderr']}")
    if outcome["return_code"]:
        sections.append(f"[exit code {outcome['return_code']}]")
    text = "\n".join(filter(None, sections))
    return text if text.strip() else "[Nothing was printed.]"


def _role(entry: ContextBlock) -> str:
    is_given = "tool_use_id" in entry.block or entry.block["type"] == "compaction"
    return "assistant" if entry.role == "assistant" and not is_given else "user"


def _call_id(call_id: str) -> str:
    return re.sub(r"^(srv|mcp)toolu_", "toolu_", call_id)


def _without_nulls(block: Json) -> Json:
    return {name: value for name, value in block.items() if value is not None}
