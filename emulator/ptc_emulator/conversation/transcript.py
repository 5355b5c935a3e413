"""A conversation's history, folded block by block.

The same fold reads a request, extends a thread by its new messages alone, and follows the loop
as it writes. It pairs calls with results, and lists what does not pair up in `findings`.
"""

from itertools import count, repeat
from typing import NamedTuple

from ptc_emulator.conversation.attachments import Attachment
from ptc_emulator.wire import server_tools, tokens
from ptc_emulator.wire.blocks import SERVER_CALL_TYPES, Json, calling_code, is_server_result
from ptc_emulator.wire.ids import Origin, origin_of
from ptc_emulator.wire.summaries import Bookmark, bookmark_in
from ptc_emulator.wire.tokenizers import Tokenizer

TOOL_CHANGE_TYPES = ("tool_addition", "tool_removal")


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
        self.message = -1  # With `position`, the place of the next block.
        self.position = 0
        self.passes: list[str | None] = []  # For each pass of the model, the id of a call in it.
        self.unread_from = 0  # Where in `seen` the model last stopped writing.
        self.open_calls: dict[str, ContextBlock] = {}  # Server calls that have no result yet.
        self.unanswered: dict[str, Json] = {}  # The same for the client's calls.
        self.answers: list[Answer] = []  # What the last message, if a user's, answers.
        self.answers_to_code: list[Answer] = []
        self.found_urls: set[str] = set()
        self.found_tools: dict[str, None] = {}  # An ordered set.
        self.turn_starts = [0]  # Where in `seen` each turn began.
        self.call_ids: set[str] = set()  # Of server calls.
        self.thoughts: list[int] = []  # Where in `seen` there is thinking.
        self.has_run_code = False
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

        self._in_pass = False
        self._ends_inside_code = False
        self._answered: set[str] = set()  # The ids in `answers`.
        self._late_results: list[str] = []
        self._holds_more_than_results = False
        self._turn_server_ids: set[str] = set()
        self._turn_scoped: list[int] = []
        self._tokenizer: Tokenizer | None = None
        self._sizes: list[int] = []

    def copy(self) -> "Transcript":
        twin = Transcript.__new__(Transcript)
        twin.__dict__ = state = vars(self).copy()
        for name in _COLLECTIONS:
            state[name] = state[name].copy()
        return twin

    def continuation(self) -> "Transcript":
        """A copy for a thread's next request, which answers only for its own messages."""
        twin = self.copy()
        twin.findings, twin.cache_markers, twin.attachments, twin.notable = [], [], [], []
        return twin

    def add_reply(self, blocks: list[Json]) -> None:
        if self.last_role != "assistant":
            self._begin("assistant")
        for block in blocks:
            self.add("assistant", block)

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
        if new := self.seen[len(self._sizes) :]:
            blocks = [entry.block for entry in new]
            texts = [block["text"] if block["type"] == "text" else "" for block in blocks]
            self._sizes += [
                (size or tokens.block_tokens(entry.block, tokenizer))
                + (0 if entry.position else tokens.PER_MESSAGE)
                for entry, size in zip(new, tokenizer.texts(texts), strict=True)
            ]
        return self._sizes

    # Messages

    def begin_message(self, role: str) -> None:
        """Start a message of the user or the assistant, or go on with one of the same role."""
        if self._turn_scoped and role == "user":
            self.expired += self._turn_scoped
            self._turn_scoped = []
        if role == self.last_role:
            return
        waits = self._in_pass or self.open_calls or self.unanswered
        if self.last_role != "assistant":
            self._leave()
        elif not (waits or (self.seen and self.seen[-1].block["type"] == "compaction")):
            self.passes.append(None)  # The model ended its turn without a word.
        self._begin(role)

    def add_chat(self, roles: list[str], texts: list[str]) -> None:
        """Add whole turns of one text a message, in the middle of other such turns."""
        first = len(self.seen)
        blocks = [{"type": "text", "text": text} for text in texts]
        fields = zip(roles, blocks, count(self.message + 1), repeat(0))
        self.seen += map(tuple.__new__, repeat(ContextBlock), fields)
        self.passes += [None] * (len(texts) // 2)
        self.turn_starts += range(first + roles.index("user"), len(self.seen), 2)
        self.message += len(texts)

    def add_system_message(self, blocks: list[Json], clear_at: str | None) -> None:
        self.has_system_messages = True
        self.message += bool(blocks)  # One that only sets the effort leaves no trace.
        for position, block in enumerate(blocks):
            entry = ContextBlock("system", block, self.message, position)
            if block.get("cache_control"):
                self.cache_markers.append((entry.path, block["cache_control"]))
            if block["type"] in TOOL_CHANGE_TYPES:
                self.tool_changes.append(entry)
            if clear_at == "next_user_message":
                self._turn_scoped.append(len(self.seen))
            self.seen.append(entry)

    def end_request(self) -> None:
        self._leave()
        self.has_cache_markers |= bool(self.cache_markers)
        if self.unanswered:
            self._flag_unanswered(list(self.unanswered), self.message)

    def _begin(self, role: str) -> None:
        self.last_role = role
        self.message += 1
        self.position = 0
        self._in_pass = self._holds_more_than_results = False
        self.answers, self.answers_to_code, self._answered, self._late_results = [], [], set(), []

    def _leave(self) -> None:
        if self.last_role != "user" or not (self.unanswered or self._holds_more_than_results):
            return
        answers_code = bool(self.answers_to_code)
        missing = [*self.unanswered, *(() if answers_code else self._late_results)]
        if missing:
            self._flag_unanswered(missing, self.message - 1)
            self.unanswered = {}
        if not self._holds_more_than_results:
            return
        if answers_code or (self.open_calls and self._ends_inside_code):
            self.flag("ptc-results-only")
        if not answers_code:
            self._abandon_open_calls(before_message=self.message)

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

    def add(self, role: str, block: Json) -> bool:
        """Add a block, and return whether the model sees it."""
        entry = ContextBlock(role, block, self.message, self.position)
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
        self.position += 1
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
        call = self.unanswered.pop(call_id, None)
        if call is None:
            repeated = call_id in self._answered
            self.flag("result-repeated" if repeated else "result-orphaned", id=call_id)
            return False
        if self._holds_more_than_results:
            self._late_results.append(call_id)
        answer, is_to_code = Answer(call, block), calling_code(call) is not None
        self.answers.append(answer)
        if is_to_code:
            self.answers_to_code.append(answer)
        self._answered.add(call_id)
        if isinstance(block.get("content"), list):
            self._note_references(block["content"])
        return is_to_code

    def _add_written(self, entry: ContextBlock) -> bool:
        block = entry.block
        source = calling_code(block)
        self._ends_inside_code = source is not None
        if source is None:
            self._continue_pass()
        elif source not in self.call_ids:
            self.flag("ptc-source-missing", source=source, id=block["id"])
        if block["type"] == "tool_use":
            if block["id"] in self.unanswered:
                self.flag("call-ids-unique")
            self.unanswered[block["id"]] = block
        elif block["type"] in SERVER_CALL_TYPES:
            if block["id"] in self._turn_server_ids:
                self.flag("server-call-ids-unique")
            self._turn_server_ids.add(block["id"])
            self.call_ids.add(block["id"])
            self.has_run_code |= block["name"] == server_tools.PYTHON
            self.open_calls[block["id"]] = entry
        else:
            if block["type"] in ("thinking", "redacted_thinking"):
                self.thoughts.append(len(self.seen))
            return False
        if source is None:
            self.passes[-1] = block["id"]
        return source is not None

    def _continue_pass(self) -> None:
        if not self._in_pass:
            self._in_pass = True
            self.passes.append(None)
            if self.open_calls:
                self._abandon_open_calls(before_message=self.message)
        self.unread_from = len(self.seen) + 1

    def _add_server_result(self, entry: ContextBlock) -> bool:
        block = entry.block
        call = self.open_calls.pop(block["tool_use_id"], None)
        if call is None:
            self.flag("server-result-orphaned", type=block["type"], id=block["tool_use_id"])
            self._in_pass = False  # In a recording whose ids were scrubbed, it still ends a pass.
            return False
        if calling_code(call.block):
            return True
        if block["type"].startswith("web_"):
            self.has_web_results = True
            self._check_not_nested(call)
            if isinstance(block["content"], list):
                self.found_urls.update(page["url"] for page in block["content"])
        elif block["type"] == "tool_search_tool_result":
            self._note_references(block["content"].get("tool_references", []))
        self._in_pass = self._ends_inside_code = False
        return False

    def _check_not_nested(self, web_call: ContextBlock) -> None:
        """Results come in call order, so one that overtakes earlier code has lost its `caller`."""
        for call in self.open_calls.values():
            if is_python(call) and call[2:] < web_call[2:]:
                self.flag("server-call-unfinished/caller", **describe_call(call))

    def _note_references(self, blocks: list[Json]) -> None:
        for block in blocks:
            if "tool_name" in block:
                self.found_tools[block["tool_name"]] = None

    # Flaws

    def _abandon_open_calls(self, before_message: int) -> None:
        for call_id, call in list(self.open_calls.items()):
            if call.message < before_message:
                self.flag("server-call-unfinished", **describe_call(call))
                del self.open_calls[call_id]

    def _flag_unanswered(self, ids: list[str], message: int) -> None:
        cause = "/server-call" if ids[0].startswith("srvtoolu_") else ""
        self.flag(f"call-unanswered{cause}", path=f"messages.{message}", ids=", ".join(ids))

    def flag(self, kind: str, /, **details: object) -> None:
        path = f"messages.{self.message}.content.{self.position}"
        self.findings.append(Flaw(kind, {"path": path, **details}))


_COLLECTIONS = [name for name, value in vars(Transcript()).items() if hasattr(value, "copy")]


def entry_tokens(entry: ContextBlock, tokenizer: Tokenizer) -> int:
    size = tokens.block_tokens(entry.block, tokenizer)
    return size if entry.position else size + tokens.PER_MESSAGE


def is_python(call: ContextBlock) -> bool:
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
