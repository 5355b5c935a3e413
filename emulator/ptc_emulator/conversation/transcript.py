"""A conversation's history, folded block by block.

The same fold reads a request, extends a thread by its new messages alone, and follows the loop
as it writes. It pairs calls with results, and lists what does not pair up in `findings`.
Like the real API, it joins neighbouring messages of one role before it counts positions.
"""

from typing import NamedTuple

from ptc_emulator.wire import server_tools, tokens
from ptc_emulator.wire.blocks import (
    SERVER_CALL_TYPES,
    Json,
    blocks_of,
    calling_code,
    is_server_result,
)
from ptc_emulator.wire.ids import Origin, origin_of
from ptc_emulator.wire.tokenizers import Tokenizer

_MUTABLE = {list, dict, set}


class ContextBlock(NamedTuple):
    """A block in the model's context. Calls made by code, and their results, never are."""

    role: str
    block: Json
    message: int
    position: int

    @property
    def path(self) -> str:
        return f"messages.{self.message}.content.{self.position}"


class Answer(NamedTuple):
    call: Json
    result: Json


class Flaw(NamedTuple):
    """Messages or blocks that do not fit together, such as a result without a call."""

    kind: str
    details: dict[str, object]


class UnusualBlock(NamedTuple):
    """A block that is more than plain text, a plain call or a plain result."""

    entry: ContextBlock
    call: Json | None  # The `tool_use` that it answers.
    message: list[Json]  # The content that it is part of.


class Transcript:
    def __init__(self) -> None:
        self.seen: list[ContextBlock] = []
        self.opening = ""  # The text of the first user message.
        self.last_role = ""
        self.passes: list[str | None] = []  # For each pass of the model, the id of a call in it.
        self.unread_from = 0  # Where in `seen` the model last stopped writing.
        self.open_calls: dict[str, ContextBlock] = {}  # Server calls that have no result yet.
        self.answers: list[Answer] = []  # What the last message, if a user's, answers.
        self.found_tools: dict[str, None] = {}  # An ordered set.
        self.turn_from = 0  # Where in `seen` the current turn began.
        self.call_ids: set[str] = set()
        self.thoughts: list[int] = []  # Where in `seen` there is thinking.
        self.has_web_results = False
        self.asks_for_citations = False
        self.has_cache_markers = False
        self.changes_tools = False

        # Of the request's own messages:
        self.findings: list[Flaw | UnusualBlock] = []  # In the order of the messages.
        self.cache_markers = 0
        self.notable: list[int] = []  # Where in `seen` there is more than plain text or a call.

        self._message = -1
        self._position = 0
        self._in_pass = False
        self._ends_inside_code = False
        self._unanswered: dict[str, Json] = {}
        self._late_results: list[str] = []
        self._holds_more_than_results = False
        self._turn_server_ids: set[str] = set()
        self._tokenizer: Tokenizer | None = None
        self._sizes: list[int] = []

    def copy(self) -> "Transcript":
        twin = Transcript.__new__(Transcript)
        twin.__dict__ = {
            name: value.copy() if type(value) in _MUTABLE else value
            for name, value in vars(self).items()
        }
        return twin

    def continuation(self) -> "Transcript":
        """A copy for a thread's next request, which answers only for its own messages."""
        twin = self.copy()
        twin.findings, twin.cache_markers, twin.notable = [], 0, []
        return twin

    def add_request(self, messages: list[Json]) -> None:
        final = messages[-1] if messages else None
        for message in messages:
            role, blocks = message["role"], blocks_of(message.get("content"))
            if role == "system":
                self._add_system_message(blocks)
                continue
            self._enter(role)
            if not blocks and (role == "user" or message is not final):
                self._flag(f"{role}-content-empty", path=f"messages.{self._message}")
            for block in blocks:
                if self._is_plain(block):
                    self._add(role, block)
                else:
                    self._note_unusual(role, block, blocks)
                    if self._add(role, block):
                        self.notable.append(len(self.seen) - 1)
        self._leave()
        self.has_cache_markers |= self.cache_markers > 0
        if self._unanswered:
            self._flag_unanswered(list(self._unanswered), self._message)

    def add_reply(self, blocks: list[Json]) -> None:
        if self.last_role != "assistant":
            self._begin("assistant")
        for block in blocks:
            self._add("assistant", block)

    @property
    def is_prefilled(self) -> bool:
        """Whether the client ended on assistant text, which the model is to carry on."""
        ends_in_pass = self.last_role == "assistant" and self._in_pass
        return ends_in_pass and not self.open_calls and self.passes[-1] is None

    def sizes(self, tokenizer: Tokenizer) -> list[int]:
        """The tokens of each block in `seen`. Each is counted only once."""
        if tokenizer is not self._tokenizer:
            self._tokenizer, self._sizes = tokenizer, []
        self._sizes += [entry_tokens(entry, tokenizer) for entry in self.seen[len(self._sizes) :]]
        return self._sizes

    # Messages

    def _enter(self, role: str) -> None:
        if role != self.last_role:
            waits = self._in_pass or self.open_calls or self._unanswered
            if self.last_role == "assistant" and not waits:
                self.passes.append(None)  # The model ended its turn without a word.
            self._leave()
            self._begin(role)

    def _begin(self, role: str) -> None:
        self.last_role = role
        self._message += 1
        self._position = 0
        self._in_pass = self._holds_more_than_results = False
        self.answers, self._late_results = [], []

    def _leave(self) -> None:
        if self.last_role != "user" or not (self._unanswered or self._holds_more_than_results):
            return
        answers_code = any(calling_code(answer.call) for answer in self.answers)
        missing = [*self._unanswered, *(() if answers_code else self._late_results)]
        if missing:
            self._flag_unanswered(missing, self._message - 1)
            self._unanswered = {}
        if not self._holds_more_than_results:
            return
        if answers_code or (self.open_calls and self._ends_inside_code):
            self._flag("ptc-results-only")
        if not answers_code:
            self._abandon_open_calls(before_message=self._message)

    def _add_system_message(self, blocks: list[Json]) -> None:
        if self._message < 0:
            self._flag("role-unknown", role="system")
        self._message += 1
        self.seen += [ContextBlock("system", block, self._message, 0) for block in blocks]
        self.changes_tools |= any(block["type"] != "text" for block in blocks)

    # Blocks

    def _note_unusual(self, role: str, block: Json, message: list[Json]) -> None:
        is_result = block["type"] == "tool_result"
        parts = block.get("content") if is_result else None
        for part in (block, *(parts if isinstance(parts, list) else ())):
            self.cache_markers += bool(part.get("cache_control"))
            if isinstance(part.get("citations"), dict) and part["citations"].get("enabled"):
                self.asks_for_citations = True
        call = self._unanswered.get(block["tool_use_id"]) if is_result else None
        entry = ContextBlock(role, block, self._message, self._position)
        self.findings.append(UnusualBlock(entry, call, message))

    def _is_plain(self, block: Json) -> bool:
        """Whether the block has only the usual fields, as nearly all in a long history do."""
        match block["type"]:
            case "text":
                return len(block) == 2 and bool(block["text"].strip())
            case "tool_use":
                return "cache_control" not in block
            case "tool_result" if len(block) == 3 and isinstance(block.get("content"), str):
                return "toolset_name" not in self._unanswered.get(block["tool_use_id"], ())
        return False

    def _add(self, role: str, block: Json) -> bool:
        """Add a block, and return whether the model sees it."""
        entry = ContextBlock(role, block, self._message, self._position)
        if role == "user":
            hidden = self._add_from_user(entry)
        elif is_server_result(block):
            hidden = self._add_server_result(entry)
        else:
            hidden = self._add_written(entry)
        if not hidden:
            self.seen.append(entry)
        self._position += 1
        return not hidden

    def _add_from_user(self, entry: ContextBlock) -> bool:
        block = entry.block
        if block["type"] != "tool_result":
            if not self._holds_more_than_results and not self.answers:
                self.turn_from, self._turn_server_ids = len(self.seen), set()
            self._holds_more_than_results = True
            if block["type"] == "text" and not self.passes:
                self.opening += ("\n" if self.opening else "") + block["text"]
            return False
        call_id = block["tool_use_id"]
        call = self._unanswered.pop(call_id, None)
        if call is None:
            repeated = any(answer.call["id"] == call_id for answer in self.answers)
            self._flag("result-repeated" if repeated else "result-orphaned", id=call_id)
            return False
        if self._holds_more_than_results:
            self._late_results.append(call_id)
        self.answers.append(Answer(call, block))
        if isinstance(block.get("content"), list):
            self._note_references(block["content"])
        return calling_code(call) is not None

    def _add_written(self, entry: ContextBlock) -> bool:
        block = entry.block
        source = calling_code(block)
        self._ends_inside_code = source is not None
        if source is None:
            self._continue_pass()
        elif source not in self.call_ids:
            self._flag("ptc-source-missing", source=source, id=block["id"])
        if block["type"] == "tool_use":
            if block["id"] in self.call_ids:
                self._flag("call-ids-unique")
            self._unanswered[block["id"]] = block
        elif block["type"] in SERVER_CALL_TYPES:
            if block["id"] in self._turn_server_ids:
                self._flag("server-call-ids-unique")
            self._turn_server_ids.add(block["id"])
            self.open_calls[block["id"]] = entry
        else:
            if block["type"] in ("thinking", "redacted_thinking"):
                self.thoughts.append(len(self.seen))
            return False
        self.call_ids.add(block["id"])
        if source is None:
            self.passes[-1] = block["id"]
        return source is not None

    def _continue_pass(self) -> None:
        if not self._in_pass:
            self._in_pass = True
            self.passes.append(None)
            if self.open_calls:
                self._abandon_open_calls(before_message=self._message)
        self.unread_from = len(self.seen) + 1

    def _add_server_result(self, entry: ContextBlock) -> bool:
        block = entry.block
        call = self.open_calls.pop(block["tool_use_id"], None)
        if call is None:
            self._flag("server-result-orphaned", type=block["type"], id=block["tool_use_id"])
            return False
        if calling_code(call.block):
            return True
        if block["type"].startswith("web_"):
            self.has_web_results = True
            self._check_not_nested(call)
        elif block["type"] == "tool_search_tool_result":
            self._note_references(block["content"].get("tool_references", []))
        self._in_pass = self._ends_inside_code = False
        return False

    def _check_not_nested(self, web_call: ContextBlock) -> None:
        """Results come in call order, so one that overtakes earlier code has lost its `caller`."""
        for call in self.open_calls.values():
            if call.block["name"] == server_tools.PYTHON and call[2:] < web_call[2:]:
                self._flag("server-call-unfinished", **describe_call(call))

    def _note_references(self, blocks: list[Json]) -> None:
        for block in blocks:
            if "tool_name" in block:
                self.found_tools[block["tool_name"]] = None

    # Flaws

    def _abandon_open_calls(self, before_message: int) -> None:
        for call_id, call in list(self.open_calls.items()):
            if call.message < before_message:
                self._flag("server-call-unfinished", **describe_call(call))
                del self.open_calls[call_id]

    def _flag_unanswered(self, ids: list[str], message: int) -> None:
        self._flag("call-unanswered", path=f"messages.{message}", ids=", ".join(ids))

    def _flag(self, kind: str, /, **details: object) -> None:
        path = f"messages.{self._message}.content.{self._position}"
        self.findings.append(Flaw(kind, {"path": path, **details}))


def entry_tokens(entry: ContextBlock, tokenizer: Tokenizer) -> int:
    size = tokens.block_tokens(entry.block, tokenizer)
    return size if entry.position else size + tokens.PER_MESSAGE


def describe_call(call: ContextBlock) -> dict[str, object]:
    """A server call's path, name and id, as errors give them."""
    name = "mcp" if call.block["type"] == "mcp_tool_use" else call.block["name"]
    return {"path": f"messages.{call.message}", "name": name, "id": call.block["id"]}


def newest_origin(transcript: Transcript) -> tuple[Origin | None, list[str | None]]:
    """The origin of the newest call that an emulator issued, and the passes since."""
    passes = transcript.passes[:-1] if transcript.is_prefilled else transcript.passes
    for index in reversed(range(len(passes))) if any(passes) else ():
        if (call_id := passes[index]) and (origin := origin_of(call_id)):
            return origin, passes[index + 1 :]
    return None, passes
