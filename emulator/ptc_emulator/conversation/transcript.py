"""A conversation's history, folded block by block.

The same fold reads a request, extends a thread by its new messages alone, and follows the loop
as it writes. It pairs calls with results, and lists what does not pair up in `findings`.
Like the real API, it joins neighbouring messages of one role before it counts positions.
"""

from itertools import count, groupby, repeat
from typing import NamedTuple

from ptc_emulator.conversation.attachments import ATTACHMENT_TYPES, Attachment
from ptc_emulator.wire import server_tools, tokens
from ptc_emulator.wire.blocks import (
    SERVER_CALL_TYPES,
    Json,
    blocks_of,
    calling_code,
    is_server_result,
)
from ptc_emulator.wire.ids import Origin, origin_of
from ptc_emulator.wire.seals import sealed_text
from ptc_emulator.wire.summaries import Bookmark, bookmark_in
from ptc_emulator.wire.tokenizers import Tokenizer

TOOL_CHANGE_TYPES = ("tool_addition", "tool_removal")
_MUTABLE = {list, dict, set}
_EDGE_OF_CHAT = 3  # A whole turn, and the message that ends it.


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
        self.turn_starts = [0]  # Where in `seen` each turn began.
        self.call_ids: set[str] = set()
        self.thoughts: list[int] = []  # Where in `seen` there is thinking.
        self.has_web_results = False
        self.asks_for_citations = False
        self.has_cache_markers = False
        self.has_system_messages = False
        self.tool_changes: list[ContextBlock] = []
        self.expired: list[int] = []  # Where in `seen` a system message has had its turn.
        self.summaries: list[ContextBlock] = []  # The `compaction` blocks, failed ones included.
        self.summary_at: int | None = None  # Where in `seen` the summary in effect is.

        # Of the request's own messages:
        self.findings: list[Flaw | UnusualBlock] = []  # In the order of the messages.
        self.cache_markers: list[tuple[str, Json]] = []  # Each with its block's path.
        self.attachments: list[Attachment] = []
        self.lost_callers: set[str] = set()  # Calls by code that came back without `caller`.
        self.notable: list[int] = []  # Where in `seen` there is more than plain text or a call.

        self._message = -1
        self._position = 0
        self._in_pass = False
        self._ends_inside_code = False
        self._unanswered: dict[str, Json] = {}
        self._answered: set[str] = set()  # The ids in `answers`.
        self._late_results: list[str] = []
        self._holds_more_than_results = False
        self._turn_server_ids: set[str] = set()
        self._found_urls: set[str] = set()
        self._has_run_code = False
        self._turn_scoped: list[int] = []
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
        twin.findings, twin.cache_markers, twin.attachments, twin.notable = [], [], [], []
        return twin

    def add_request(self, messages: list[Json]) -> None:
        start = 0
        for kind, run in groupby(map(type, map(dict.get, messages, repeat("content")))):
            end = start + len(list(run))
            if kind is str and end - start > 4 * _EDGE_OF_CHAT:
                self._add_messages(messages, start, start + _EDGE_OF_CHAT)
                start += _EDGE_OF_CHAT + self._add_chat(messages[start:end])
            self._add_messages(messages, start, end)
            start = end
        self._leave()
        self.has_cache_markers |= bool(self.cache_markers)
        if self._unanswered:
            self._flag_unanswered(list(self._unanswered), self._message)

    def add_reply(self, blocks: list[Json]) -> None:
        if self.last_role != "assistant":
            self._begin("assistant")
        for block in blocks:
            self._add("assistant", block)

    def end_turn(self) -> None:
        """Take the last message as finished, even if it is the assistant's."""
        self._in_pass = False

    @property
    def turn_from(self) -> int:
        """Where in `seen` the current turn began."""
        return self.turn_starts[-1]

    @property
    def is_prefilled(self) -> bool:
        """Whether the client ended on assistant text, which the model is to carry on."""
        ends_in_pass = self.last_role == "assistant" and self._in_pass
        return ends_in_pass and not self.open_calls and self.passes[-1] is None

    def sizes(self, tokenizer: Tokenizer) -> list[int]:
        """The tokens of each block in `seen`. Each is counted only once."""
        if tokenizer is not self._tokenizer:
            self._tokenizer, self._sizes = tokenizer, []
        new = self.seen[len(self._sizes) :]
        texts = iter(
            tokenizer.texts([each[1]["text"] for each in new if each[1]["type"] == "text"])
        )
        self._sizes += [
            (next(texts) if block["type"] == "text" else tokens.block_tokens(block, tokenizer))
            + (0 if position else tokens.PER_MESSAGE)
            for _, block, _, position in new
        ]
        return self._sizes

    # Messages

    def _add_messages(self, messages: list[Json], start: int, end: int) -> None:
        for index in range(start, end):
            message = messages[index]
            role, blocks = message["role"], blocks_of(message.get("content"))
            if role == "system":
                self._add_system_message(blocks, message.get("clear_at"))
                continue
            if self._turn_scoped and role == "user":
                self.expired += self._turn_scoped
                self._turn_scoped = []
            if role != self.last_role:
                self._enter(role)
            if not blocks and (role == "user" or index + 1 < len(messages)):
                self._flag(f"{role}-content-empty", path=f"messages.{self._message}")
            self._add_content(role, blocks)
            if blocks and blocks[-1]["type"] == "thinking" and role == "assistant":
                self._note_last_thought(blocks, messages[index + 1 : index + 2])

    def _add_content(self, role: str, blocks: list[Json]) -> None:
        for sent in blocks:
            is_under_code = self._has_run_code and self.open_calls and sent["type"] == "tool_use"
            block = self._with_caller(sent) if is_under_code else sent
            if self._is_plain(role, block):
                self._add(role, block)
            else:
                self._note_unusual(role, block, blocks)
                if self._add(role, block):
                    self.notable.append(len(self.seen) - 1)

    def _add_chat(self, run: list[Json]) -> int:
        """Add the middle of a run of string contents at once, and return how many that was.

        It takes only an ordinary chat. The messages at each end go through `_add_messages`, and so
        settle what came before and leave the state of the latest turn.
        """
        roles, texts = [each["role"] for each in run], [each["content"] for each in run]
        pair = ["user", "assistant"] if roles[0] == "user" else ["assistant", "user"]
        alternates = roles == (pair * len(run))[: len(run)]
        if not alternates or not all(texts) or any(map(str.isspace, texts)):
            return 0
        turns, first = len(run) // 2 - _EDGE_OF_CHAT, len(self.seen)
        middle = slice(_EDGE_OF_CHAT, _EDGE_OF_CHAT + 2 * turns)
        blocks = [{"type": "text", "text": text} for text in texts[middle]]
        fields = zip(roles[middle], blocks, count(self._message + 1), repeat(0))
        self.seen += map(tuple.__new__, repeat(ContextBlock), fields)
        self.passes += [None] * turns
        self.turn_starts += range(first + roles[middle].index("user"), len(self.seen), 2)
        self._message += 2 * turns
        return 2 * turns

    def _enter(self, role: str) -> None:
        waits = self._in_pass or self.open_calls or self._unanswered
        if self.last_role != "assistant":
            self._leave()
        elif not (waits or (self.seen and self.seen[-1].block["type"] == "compaction")):
            self.passes.append(None)  # The model ended its turn without a word.
        self._begin(role)

    def _begin(self, role: str) -> None:
        self.last_role = role
        self._message += 1
        self._position = 0
        self._in_pass = self._holds_more_than_results = False
        self.answers, self._answered, self._late_results = [], set(), []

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

    def _add_system_message(self, blocks: list[Json], clear_at: str | None) -> None:
        self.has_system_messages = True
        self._message += bool(blocks)  # One that only sets the effort leaves no trace.
        for position, block in enumerate(blocks):
            entry = ContextBlock("system", block, self._message, position)
            if block.get("cache_control"):
                self.cache_markers.append((entry.path, block["cache_control"]))
            if block["type"] in TOOL_CHANGE_TYPES:
                self.tool_changes.append(entry)
            if clear_at == "next_user_message":
                self._turn_scoped.append(len(self.seen))
            self.seen.append(entry)

    # Summaries

    def _add_summary(self, entry: ContextBlock) -> None:
        """Writing a summary is no pass of the model, so a script's next step stays the same."""
        block = entry.block
        self.summaries.append(entry)
        if not block.get("content"):
            return
        if not self.seen:
            self.opening = block["content"]
            if bookmark := bookmark_in(block):
                self._restore(bookmark)
        self.tool_changes += [
            entry._replace(block=each) for each in block.get("tool_changes") or ()
        ]
        self.summary_at = len(self.seen)

    def _restore(self, bookmark: Bookmark) -> None:
        """Put back what scripts and the improviser need of the history that a client dropped."""
        self.passes = [bookmark.call_id]
        self.found_tools = dict.fromkeys(bookmark.found_tools)
        self.seen = [ContextBlock(role, block, -1, 1) for role, block in bookmark.turn]
        self.unread_from = bookmark.unread_from

    # Blocks

    def _note_last_thought(self, blocks: list[Json], following: list[Json]) -> None:
        if not following or following[0]["role"] != "assistant":
            is_all = all(block["type"] == "thinking" for block in blocks)
            kind = "thinking-last/earlier" if following and is_all else "thinking-last"
            self._flag(kind, path=f"messages.{self._message}")

    def _with_caller(self, call: Json) -> Json:
        """The call, with the `caller` that a client dropped if it was made by running code."""
        running = next(filter(_is_python, self.open_calls.values()), None)
        if not running or calling_code(call):
            return call
        origin = origin_of(call["id"])
        # The model does not write again while its code runs, so a later call is the code's.
        is_later = running.message < self._message and not call.get("caller")
        if not (origin.from_code if origin else is_later):
            return call
        self.lost_callers.add(call["id"])
        caller = {"type": server_tools.PERSISTENT_CODE, "tool_id": running.block["id"]}
        return call | {"caller": caller}

    def _note_unusual(self, role: str, block: Json, message: list[Json]) -> None:
        entry = ContextBlock(role, block, self._message, self._position)
        parts, call = [(entry.path, block)], None
        if block["type"] == "tool_result":
            call = self._unanswered.get(block["tool_use_id"])
            content = enumerate(blocks_of(block.get("content")))
            parts[:0] = [(f"{entry.path}.tool_result.content.{n}", part) for n, part in content]
        self.findings.append(UnusualBlock(entry, call, message))
        for path, part in parts:
            if isinstance(part.get("cache_control"), dict):
                self.cache_markers.append((path, part["cache_control"]))
            if part["type"] in ATTACHMENT_TYPES:
                self.attachments.append(Attachment(part, path, bool(block.get("toolset_name"))))
                self.asks_for_citations |= self.attachments[-1].asks_for_citations
        if block["type"] == "text" and any(map(self._is_orphaned, block.get("citations") or ())):
            self._flag("citation-orphaned")

    def _is_orphaned(self, citation: Json) -> bool:
        """Whether it cites a search result that is gone. Code may search without leaving one."""
        if "encrypted_index" not in citation or self._has_run_code or self.summaries:
            return False
        is_ours = bool(sealed_text(citation["encrypted_index"]))
        return citation["url"] not in self._found_urls if is_ours else not self._found_urls

    def _is_plain(self, role: str, block: Json) -> bool:
        """Whether the block has only the usual fields, as nearly all in a long history do."""
        match block["type"]:
            case "text":
                return len(block) == 2 and bool(block["text"].strip())
            case "tool_use":
                return role == "assistant" and "cache_control" not in block
            case "tool_result" if len(block) == 3 and isinstance(block.get("content"), str):
                call = self._unanswered.get(block["tool_use_id"], ())
                return role == "user" and "toolset_name" not in call
        return False

    def _add(self, role: str, block: Json) -> bool:
        """Add a block, and return whether the model sees it."""
        entry = ContextBlock(role, block, self._message, self._position)
        if block["type"] == "compaction":
            self._add_summary(entry)
            hidden = False
        elif role == "user":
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
                self.turn_starts.append(len(self.seen))
                self._turn_server_ids = set()
            self._holds_more_than_results = True
            if block["type"] == "text" and not self.passes:
                self.opening += ("\n" if self.opening else "") + block["text"]
            return False
        call_id = block["tool_use_id"]
        call = self._unanswered.pop(call_id, None)
        if call is None:
            repeated = call_id in self._answered
            self._flag("result-repeated" if repeated else "result-orphaned", id=call_id)
            return False
        if self._holds_more_than_results:
            self._late_results.append(call_id)
        self.answers.append(Answer(call, block))
        self._answered.add(call_id)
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
            if block["id"] in self._unanswered:
                self._flag("call-ids-unique")
            self._unanswered[block["id"]] = block
        elif block["type"] in SERVER_CALL_TYPES:
            if block["id"] in self._turn_server_ids:
                self._flag("server-call-ids-unique")
            self._turn_server_ids.add(block["id"])
            self._has_run_code |= block["name"] == server_tools.PYTHON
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
            self._in_pass = False  # In a recording whose ids were scrubbed, it still ends a pass.
            return False
        if calling_code(call.block):
            return True
        if block["type"].startswith("web_"):
            self.has_web_results = True
            self._check_not_nested(call)
            if isinstance(block["content"], list):
                self._found_urls.update(page["url"] for page in block["content"])
        elif block["type"] == "tool_search_tool_result":
            self._note_references(block["content"].get("tool_references", []))
        self._in_pass = self._ends_inside_code = False
        return False

    def _check_not_nested(self, web_call: ContextBlock) -> None:
        """Results come in call order, so one that overtakes earlier code has lost its `caller`."""
        for call in self.open_calls.values():
            if _is_python(call) and call[2:] < web_call[2:]:
                self._flag("server-call-unfinished/caller", **describe_call(call))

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
        cause = "/server-call" if ids[0].startswith("srvtoolu_") else ""
        self._flag(f"call-unanswered{cause}", path=f"messages.{message}", ids=", ".join(ids))

    def _flag(self, kind: str, /, **details: object) -> None:
        path = f"messages.{self._message}.content.{self._position}"
        self.findings.append(Flaw(kind, {"path": path, **details}))


def entry_tokens(entry: ContextBlock, tokenizer: Tokenizer) -> int:
    size = tokens.block_tokens(entry.block, tokenizer)
    return size if entry.position else size + tokens.PER_MESSAGE


def _is_python(call: ContextBlock) -> bool:
    return bool(call.block["name"] == server_tools.PYTHON)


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
