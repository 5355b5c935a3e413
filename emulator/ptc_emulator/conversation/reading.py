"""Reads a request's messages into a transcript, and notes what in them the rules must look at.

Like the real API, it joins neighbouring messages of one role before it counts positions.
"""

from itertools import groupby
from typing import Any

from ptc_emulator.conversation.attachments import ATTACHMENT_TYPES, Attachment
from ptc_emulator.conversation.transcript import ContextBlock, Transcript, UnusualBlock, is_python
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json, blocks_of, calling_code
from ptc_emulator.wire.ids import origin_of
from ptc_emulator.wire.seals import sealed_text

_EDGE_OF_CHAT = 3  # A whole turn, and the message that ends it.


def plain_texts(messages: list[Any]) -> list[str]:
    """The text of each message that has a speaker, one text and nothing else. Others give "".

    The messages may be anything. One that gives a text is well formed.
    """
    return [
        (content if type(content := each.get("content")) is str else _sole_text(content))
        if type(each) is dict and len(each) == 2 and each.get("role") in ("user", "assistant")
        else ""
        for each in messages
    ]


def _sole_text(content: Any) -> str:
    if type(content) is list and len(content) == 1 and type(block := content[0]) is dict:
        is_text = len(block) == 2 and block.get("type") == "text"
        return text if is_text and type(text := block.get("text")) is str else ""
    return ""


def read_messages(
    transcript: Transcript, messages: list[Json], texts: list[str] | None = None
) -> None:
    """`texts` are the messages' `plain_texts`, if those are at hand."""
    texts, read, end = texts or plain_texts(messages), 0, 0
    for is_plain, run in groupby(map(bool, texts)):
        start, end = end, end + len(list(run))
        if is_plain and end - start > 4 * _EDGE_OF_CHAT:
            _read_each(transcript, messages, read, start + _EDGE_OF_CHAT)
            roles = [each["role"] for each in messages[start:end]]
            read = start + _EDGE_OF_CHAT + _read_chat(transcript, roles, texts[start:end])
    _read_each(transcript, messages, read, end)
    transcript.end_request()


def _read_chat(transcript: Transcript, roles: list[str], texts: list[str]) -> int:
    """Add the middle of a run of plain messages at once, and return how many that was.

    It takes only an ordinary chat. The messages at each end go through `_read_each`, and so
    settle what came before and leave the state of the latest turn.
    """
    pair = ["user", "assistant"] if roles[0] == "user" else ["assistant", "user"]
    alternates = roles == (pair * len(roles))[: len(roles)]
    if not alternates or any(map(str.isspace, texts)):
        return 0
    length = 2 * (len(roles) // 2 - _EDGE_OF_CHAT)
    middle = slice(_EDGE_OF_CHAT, _EDGE_OF_CHAT + length)
    transcript.add_chat(roles[middle], texts[middle])
    return length


def _read_each(transcript: Transcript, messages: list[Json], start: int, end: int) -> None:
    for index in range(start, end):
        message = messages[index]
        role, blocks = message["role"], blocks_of(message.get("content"))
        if role == "system":
            transcript.add_system_message(blocks, message.get("clear_at"))
            continue
        transcript.begin_message(role)
        if not blocks and (role == "user" or index + 1 < len(messages)):
            transcript.flag(f"{role}-content-empty", path=f"messages.{transcript.message}")
        _read_content(transcript, role, blocks)
        if blocks and blocks[-1]["type"] == "thinking" and role == "assistant":
            _note_last_thought(transcript, blocks, messages[index + 1 : index + 2])


def _read_content(transcript: Transcript, role: str, blocks: list[Json]) -> None:
    for sent in blocks:
        is_under_call = transcript.open_calls and sent["type"] == "tool_use"
        block = _with_caller(transcript, sent) if is_under_call else sent
        if _is_plain(transcript, role, block):
            transcript.add(role, block)
        else:
            _note_unusual(transcript, role, block, blocks)
            if transcript.add(role, block):
                transcript.notable.append(len(transcript.seen) - 1)


def _is_plain(transcript: Transcript, role: str, block: Json) -> bool:
    """Whether the block has only the usual fields, as nearly all in a long history do."""
    match block["type"]:
        case "text":
            return len(block) == 2 and bool(block["text"].strip())
        case "tool_use":
            return role == "assistant" and "cache_control" not in block
        case "tool_result" if len(block) == 3 and isinstance(block.get("content"), str):
            call = transcript.unanswered.get(block["tool_use_id"], ())
            return role == "user" and "toolset_name" not in call
    return False


def _with_caller(transcript: Transcript, call: Json) -> Json:
    """The call, with the `caller` that a client dropped if it was made by running code."""
    if calling_code(call):
        return call
    running = next(filter(is_python, transcript.open_calls.values()), None)
    if not running:
        return call
    origin = origin_of(call["id"])
    # The model does not write again while its code runs, so a later call is the code's.
    is_later = running.message < transcript.message and not call.get("caller")
    if not (origin.from_code if origin else is_later):
        return call
    transcript.lost_callers.add(call["id"])
    caller = {"type": server_tools.PERSISTENT_CODE, "tool_id": running.block["id"]}
    return call | {"caller": caller}


def _note_unusual(transcript: Transcript, role: str, block: Json, message: list[Json]) -> None:
    entry = ContextBlock(role, block, transcript.message, transcript.position)
    parts, call = [(entry.path, block)], None
    if block["type"] == "tool_result":
        call = transcript.unanswered.get(block["tool_use_id"])
        content = enumerate(blocks_of(block.get("content")))
        parts[:0] = [(f"{entry.path}.tool_result.content.{n}", part) for n, part in content]
    transcript.findings.append(UnusualBlock(entry, call, message))
    for path, part in parts:
        if isinstance(part.get("cache_control"), dict):
            transcript.cache_markers.append((path, part["cache_control"]))
        if part["type"] in ATTACHMENT_TYPES:
            attachment = Attachment(part, path, bool(block.get("toolset_name")))
            transcript.attachments.append(attachment)
            transcript.asks_for_citations |= attachment.asks_for_citations
    citations = block.get("citations") if block["type"] == "text" else None
    if citations and any(_is_orphaned(transcript, citation) for citation in citations):
        transcript.flag("citation-orphaned")


def _is_orphaned(transcript: Transcript, citation: Json) -> bool:
    """Whether it cites a search result that is gone. Code may search without leaving one."""
    if "encrypted_index" not in citation or transcript.has_run_code or transcript.summaries:
        return False
    is_ours = bool(sealed_text(citation["encrypted_index"]))
    return citation["url"] not in transcript.found_urls if is_ours else not transcript.found_urls


def _note_last_thought(transcript: Transcript, blocks: list[Json], following: list[Json]) -> None:
    if not following or following[0]["role"] != "assistant":
        is_all = all(block["type"] == "thinking" for block in blocks)
        kind = "thinking-last/earlier" if following and is_all else "thinking-last"
        transcript.flag(kind, path=f"messages.{transcript.message}")
