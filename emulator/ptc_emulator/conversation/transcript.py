"""A conversation's history, folded block by block.

The same fold reads a request, extends a thread by its new messages alone, and follows the loop
as it writes. It pairs calls with results, and notes for the rules what does not pair up.
Like the real API, it joins neighbouring messages of one role before it counts positions.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, TypeVar

from ptc_emulator.conversation import tokens
from ptc_emulator.conversation.attachments import (
    ATTACHMENT_TYPES,
    Attachment,
    FilesById,
    Media,
    media_of,
    source_of,
)
from ptc_emulator.conversation.bookmarks import Bookmark, bookmark_in
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import (
    SERVER_CALL_TYPES,
    Json,
    blocks_of,
    calling_code,
    is_server_result,
)
from ptc_emulator.wire.ids import Origin, origin_of
from ptc_emulator.wire.seals import sealed_text

T = TypeVar("T")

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

    @property
    def is_written(self) -> bool:
        """Whether the model wrote it in a pass, unlike a server tool's result or a summary."""
        is_given = is_server_result(self.block) or self.block["type"] == "compaction"
        return self.role == "assistant" and not is_given

    def tokens(self, tokenizer: tokens.Tokenizer, files: FilesById) -> int:
        size = tokens.block_tokens(self.block, tokenizer, files)
        return size if self.position else size + tokens.PER_MESSAGE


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
    in_blank_message: bool


@dataclass
class MessageNotes:
    """What the rules must look at in a request's own messages, which leave out its thread's."""

    first: int = 0  # Where in `seen` those messages begin.
    findings: list[Flaw | UnusualBlock] = field(default_factory=list)  # In the messages' order.
    cache_markers: list[tuple[str, Json]] = field(default_factory=list)  # With their blocks' paths.
    attachments: list[Attachment] = field(default_factory=list)
    has_system_messages: bool = False
    used_lookups: bool = False  # If so, the same messages may mean something else another time.


class Lookups(NamedTuple):
    """How to find what messages refer to, which only their workspace has."""

    file: Callable[[str], Media | None] = lambda _: None  # By its id.
    bookmark: Callable[[str], Bookmark | None] = lambda _: None  # By its summary's text.


NO_LOOKUPS = Lookups()


class Transcript:
    def __init__(self) -> None:
        self.notes = MessageNotes()
        # The blocks, and places among them
        self._seen: list[ContextBlock] = []
        self._opening: list[str] = []
        self._passes: list[str | None] = []
        self._turn_starts = [0]
        self._unread_from = 0
        self._thoughts: list[int] = []
        self._expired: list[int] = []
        self._summaries: list[ContextBlock] = []
        self._summary_at: int | None = None
        self._tool_changes: list[ContextBlock] = []
        self._files: dict[str, Media] = {}
        self._tokenizer: tokens.Tokenizer | None = None
        self._sizes: list[int] = []
        # Calls and their results
        self._open_calls: dict[str, ContextBlock] = {}
        self._open_code: dict[str, ContextBlock] = {}  # Those of them that run Python.
        self._unanswered: dict[str, Json] = {}  # The client's calls that have no result yet.
        self._call_ids: set[str] = set()
        self._turn_server_ids: set[str] = set()
        self._found_urls: set[str] = set()
        self._found_tools: dict[str, None] = {}  # An ordered set.
        self._has_run_code = self._has_web_results = False
        self._asks_for_citations = self._has_cache_markers = self._has_images = False
        # The message that is being read
        self._last_role = ""
        self._message, self._position = -1, 0  # The place of the next block.
        self._in_pass = self._ends_inside_code = self._holds_more_than_results = False
        self._answers: list[Answer] = []
        self._answers_to_code: list[Answer] = []
        self._answered: set[str] = set()
        self._late_results: list[str] = []
        self._turn_scoped: list[int] = []  # System messages that expire with the next user's.

    # Questions. A place is an index in `seen`, and a pass is one sampling of the model.

    @property
    def seen(self) -> Sequence[ContextBlock]:
        """Every block that the model has been given or has written, before any clearing."""
        return self._seen

    @property
    def opening(self) -> str:
        """The text of the first user message, or of the summary that replaced it."""
        return "\n".join(self._opening)

    @property
    def last_role(self) -> str:
        return self._last_role

    @property
    def passes(self) -> Sequence[str | None]:
        """For each pass, the id of a call in it. A prefill counts as a pass."""
        return self._passes

    @property
    def finished_passes(self) -> Sequence[str | None]:
        return self._passes[:-1] if self.is_prefilled else self._passes

    @property
    def is_prefilled(self) -> bool:
        """Whether the client ended on assistant text, which the model is to carry on."""
        ends_in_pass = self._last_role == "assistant" and self._in_pass
        return ends_in_pass and not self._open_calls and self._passes[-1] is None

    def newest_origin(self) -> tuple[Origin | None, Sequence[str | None]]:
        """The origin of the newest call that an emulator issued, and the passes since."""
        passes = self.finished_passes
        for index in reversed(range(len(passes))) if any(passes) else ():
            if (call_id := passes[index]) and (origin := origin_of(call_id)):
                return origin, passes[index + 1 :]
        return None, passes

    @property
    def turn_from(self) -> int:
        """The place where the current turn began."""
        return self._turn_starts[-1]

    @property
    def current_turn(self) -> Sequence[ContextBlock]:
        return self._seen[self.turn_from :]

    @property
    def opens_turn(self) -> bool:
        """Whether the model has written nothing yet in the current turn."""
        return self._unread_from <= self.turn_from

    def turn_of(self, place: int) -> int:
        return bisect_left(self._turn_starts, place)

    @property
    def unread_from(self) -> int:
        """The place where the model last stopped writing."""
        return self._unread_from

    @property
    def unread(self) -> Sequence[ContextBlock]:
        """What the model's next pass reads for the first time."""
        return self._seen[max(self._unread_from, self._summary_at or 0) :]

    @property
    def last_written(self) -> Json | None:
        return self._seen[self._unread_from - 1].block if self._unread_from else None

    @property
    def thoughts(self) -> Sequence[int]:
        """The places of thinking blocks."""
        return self._thoughts

    @property
    def expired(self) -> Sequence[int]:
        """The places of system messages that have had their turn."""
        return self._expired

    @property
    def summaries(self) -> Sequence[ContextBlock]:
        """The `compaction` blocks, failed ones included."""
        return self._summaries

    @property
    def summary_at(self) -> int | None:
        """The place of the summary in effect."""
        return self._summary_at

    @property
    def open_calls(self) -> Mapping[str, ContextBlock]:
        """The server calls that have no result yet, by id."""
        return self._open_calls

    @property
    def server_call_ids(self) -> AbstractSet[str]:
        return self._call_ids

    @property
    def answers(self) -> Sequence[Answer]:
        """The results in the last message, if it is a user's, each with its call."""
        return self._answers

    @property
    def answers_to_code(self) -> Sequence[Answer]:
        return self._answers_to_code

    @property
    def found_tools(self) -> Collection[str]:
        """The names that tool searches have given, in order."""
        return self._found_tools.keys()

    @property
    def tool_changes(self) -> Sequence[ContextBlock]:
        return self._tool_changes

    @property
    def files(self) -> FilesById:
        """What was in the files that images and documents name."""
        return self._files

    @property
    def file_ids(self) -> list[str]:
        """The files that the request's own messages show to the model."""
        sources = (attachment.source for attachment in self.notes.attachments)
        return [source["file_id"] for source in sources if source["type"] == "file"]

    @property
    def asks_for_citations(self) -> bool:
        return self._asks_for_citations

    @property
    def may_cite(self) -> bool:
        return self._has_web_results or self._asks_for_citations

    @property
    def has_images(self) -> bool:
        return self._has_images

    @property
    def has_cache_markers(self) -> bool:
        return self._has_cache_markers

    def sizes(self, tokenizer: tokens.Tokenizer) -> Sequence[int]:
        """The tokens of each block in `seen`. Each is counted only once."""
        if tokenizer is not self._tokenizer:
            self._tokenizer, self._sizes = tokenizer, []
        new = self._seen[len(self._sizes) :]
        self._sizes += [entry.tokens(tokenizer, self._files) for entry in new]
        return self._sizes

    # Copies

    def copy(self) -> "Transcript":
        twin = _copied(self)
        twin.notes = _copied(self.notes)
        return twin

    def continuation(self) -> "Transcript":
        """A copy for a thread's next request, which answers only for its own messages."""
        twin = _copied(self)
        twin.notes = MessageNotes(first=len(self._seen))
        return twin

    def before(self, place: int) -> "Transcript":
        """Just the blocks before a place, which is all that a template reads."""
        earlier = Transcript()
        earlier._seen = seen = self._seen[:place]
        earlier._unread_from = next((n for n in range(place, 0, -1) if seen[n - 1].is_written), 0)
        return earlier

    # Adding messages

    def read(self, messages: list[Json], lookups: Lookups = NO_LOOKUPS) -> None:
        """Add a request's messages, which must be well formed."""
        for index, message in enumerate(messages):
            role, blocks = message["role"], blocks_of(message.get("content"))
            if role == "system":
                self._add_system_message(blocks, message.get("clear_at"))
                continue
            self._begin_message(role)
            if not blocks and (role == "user" or index + 1 < len(messages)):
                self._flag(f"{role}-content-empty", path=f"messages.{self._message}")
            self._read_content(role, blocks, lookups)
            if blocks and blocks[-1]["type"] == "thinking" and role == "assistant":
                self._note_last_thought(blocks, messages[index + 1 : index + 2])
        self._end_request()

    def add_reply(self, blocks: list[Json]) -> None:
        if self._last_role != "assistant":
            self._begin("assistant")
        for block in blocks:
            self._add("assistant", block)

    def end_turn(self) -> None:
        """Take the last message as finished, even if it is the assistant's."""
        self._in_pass = False

    def _begin_message(self, role: str) -> None:
        """Start a message of the user or the assistant, or go on with one of the same role."""
        if self._turn_scoped and role == "user":
            self._expired += self._turn_scoped
            self._turn_scoped = []
        if role == self._last_role:
            return
        waits = self._in_pass or self._open_calls or self._unanswered
        if self._last_role != "assistant":
            self._leave()
        elif not (waits or (self._seen and self._seen[-1].block["type"] == "compaction")):
            self._passes.append(None)  # The model ended its turn without a word.
        self._begin(role)

    def _add_system_message(self, blocks: list[Json], clear_at: str | None) -> None:
        self.notes.has_system_messages = True
        self._message += bool(blocks)  # One that only sets the effort leaves no trace.
        for position, block in enumerate(blocks):
            entry = ContextBlock("system", block, self._message, position)
            if block.get("cache_control"):
                self.notes.cache_markers.append((entry.path, block["cache_control"]))
            if block["type"] in TOOL_CHANGE_TYPES:
                self._tool_changes.append(entry)
            if clear_at == "next_user_message":
                self._turn_scoped.append(len(self._seen))
            self._seen.append(entry)

    def _end_request(self) -> None:
        self._leave()
        self._has_cache_markers |= bool(self.notes.cache_markers)
        if self._unanswered:
            self._flag_unanswered(list(self._unanswered), self._message)

    def _begin(self, role: str) -> None:
        self._last_role = role
        self._message += 1
        self._position = 0
        self._in_pass = self._holds_more_than_results = False
        self._answers, self._answers_to_code, self._answered, self._late_results = [], [], set(), []

    def _leave(self) -> None:
        if self._last_role != "user" or not (self._unanswered or self._holds_more_than_results):
            return
        answers_code = bool(self._answers_to_code)
        missing = [*self._unanswered, *(() if answers_code else self._late_results)]
        if missing:
            self._flag_unanswered(missing, self._message - 1)
            self._unanswered = {}
        if not self._holds_more_than_results:
            return
        if answers_code or (self._open_calls and self._ends_inside_code):
            self._flag("ptc-results-only")
        if not answers_code:
            self._abandon_open_calls()

    # Summaries

    def _add_summary(self, entry: ContextBlock, lookups: Lookups) -> None:
        """Put a summary in effect. It is no pass, so a script's next step stays the same."""
        block = entry.block
        self._summaries.append(entry)
        if not block.get("content"):
            return
        if not self._seen:
            self._opening = [block["content"]]
            self.notes.used_lookups |= not block.get("signature")
            if bookmark := bookmark_in(block, lookups.bookmark):
                self._restore(bookmark)
        self._tool_changes += [
            entry._replace(block=each) for each in block.get("tool_changes") or ()
        ]
        self._summary_at = len(self._seen)

    def _restore(self, bookmark: Bookmark) -> None:
        """Put back what scripts and the improviser need of the history that a client dropped."""
        self._passes = [bookmark.call_id]
        self._found_tools = dict.fromkeys(bookmark.found_tools)
        self._seen = [ContextBlock(role, block, -1, 1) for role, block in bookmark.turn]
        self._unread_from = bookmark.unread_from

    # Blocks

    def _add(self, role: str, block: Json, lookups: Lookups = NO_LOOKUPS) -> None:
        """Add a block. Each of the methods that this calls says whether the model is spared it."""
        entry = ContextBlock(role, block, self._message, self._position)
        if block["type"] == "compaction":
            self._add_summary(entry, lookups)
            hidden = False
        elif role == "user":
            hidden = self._add_from_user(entry)
        elif is_server_result(block):
            hidden = self._add_server_result(entry)
        else:
            hidden = self._add_written(entry)
        if not hidden:
            self._seen.append(entry)
        self._position += 1

    def _add_from_user(self, entry: ContextBlock) -> bool:
        block = entry.block
        if block["type"] != "tool_result":
            if not self._holds_more_than_results and not self._answers:
                self._turn_starts.append(len(self._seen))
                self._turn_server_ids = set()
            self._holds_more_than_results = True
            if block["type"] == "text" and not self._passes:
                self._opening.append(block["text"])
            return False
        call_id = block["tool_use_id"]
        call = self._unanswered.pop(call_id, None)
        if call is None:
            repeated = call_id in self._answered
            self._flag("result-repeated" if repeated else "result-orphaned", id=call_id)
            return False
        if self._holds_more_than_results:
            self._late_results.append(call_id)
        answer, is_to_code = Answer(call, block), calling_code(call) is not None
        self._answers.append(answer)
        if is_to_code:
            self._answers_to_code.append(answer)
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
        elif source not in self._call_ids:
            self._flag("ptc-source-missing", source=source, id=block["id"])
        if block["type"] == "tool_use":
            if block["id"] in self._unanswered:
                self._flag("call-ids-unique")
            self._unanswered[block["id"]] = block
        elif block["type"] in SERVER_CALL_TYPES:
            if block["id"] in self._turn_server_ids:
                self._flag("server-call-ids-unique")
            self._turn_server_ids.add(block["id"])
            self._call_ids.add(block["id"])
            self._open_calls[block["id"]] = entry
            if block["name"] == server_tools.PYTHON:
                self._has_run_code, self._open_code[block["id"]] = True, entry
        else:
            if block["type"] in ("thinking", "redacted_thinking"):
                self._thoughts.append(len(self._seen))
            return False
        if source is None:
            self._passes[-1] = block["id"]
        return source is not None

    def _continue_pass(self) -> None:
        if not self._in_pass:
            self._in_pass = True
            self._passes.append(None)
            if self._open_calls:
                self._abandon_open_calls()
        self._unread_from = len(self._seen) + 1

    def _add_server_result(self, entry: ContextBlock) -> bool:
        block = entry.block
        call = self._open_calls.pop(block["tool_use_id"], None)
        self._open_code.pop(block["tool_use_id"], None)
        if call is None:
            self._flag("server-result-orphaned", type=block["type"], id=block["tool_use_id"])
            self._in_pass = False  # In a recording whose ids were scrubbed, it still ends a pass.
            return False
        if calling_code(call.block):
            return True
        if block["type"].startswith("web_"):
            self._has_web_results = True
            self._check_not_nested(call)
            if isinstance(block["content"], list):
                self._found_urls.update(page["url"] for page in block["content"])
        elif block["type"] == "tool_search_tool_result":
            self._note_references(block["content"].get("tool_references", []))
        self._in_pass = self._ends_inside_code = False
        return False

    def _check_not_nested(self, web_call: ContextBlock) -> None:
        """Flag a web result that comes before that of earlier code: it has lost its `caller`."""
        code = next(iter(self._open_code.values()), None)
        if code and code[2:] < web_call[2:]:
            self._flag("server-call-unfinished/caller", **describe_call(code))

    def _note_references(self, blocks: list[Json]) -> None:
        for block in blocks:
            if "tool_name" in block:
                self._found_tools[block["tool_name"]] = None

    # Notes for the rules

    def _read_content(self, role: str, blocks: list[Json], lookups: Lookups) -> None:
        is_blank = None
        for sent in blocks:
            block = self._with_caller(sent) if self._open_code else sent
            if not self._is_plain(role, block):
                is_blank = all(map(_is_blank, blocks)) if is_blank is None else is_blank
                self._note_unusual(role, block, is_blank, lookups)
            self._add(role, block, lookups)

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

    def _with_caller(self, block: Json) -> Json:
        """The block, with its `caller` put back if it is a call by code and the client lost it."""
        if block["type"] != "tool_use" or calling_code(block):
            return block
        running, origin = next(iter(self._open_code.values())), origin_of(block["id"])
        # The model does not write again while its code runs, so a later call is the code's.
        is_later = running.message < self._message and not block.get("caller")
        if not (origin.from_code if origin else is_later):
            return block
        caller = {"type": server_tools.PERSISTENT_CODE, "tool_id": running.block["id"]}
        return block | {"caller": caller}

    def _note_unusual(self, role: str, block: Json, is_blank: bool, lookups: Lookups) -> None:
        entry = ContextBlock(role, block, self._message, self._position)
        parts, call = [(entry.path, block)], None
        if block["type"] == "tool_result":
            call = self._unanswered.get(block["tool_use_id"])
            content = enumerate(blocks_of(block.get("content")))
            parts[:0] = [(f"{entry.path}.tool_result.content.{n}", part) for n, part in content]
        self.notes.findings.append(UnusualBlock(entry, call, is_blank))
        for path, part in parts:
            if isinstance(part.get("cache_control"), dict):
                self.notes.cache_markers.append((path, part["cache_control"]))
            if part["type"] in ATTACHMENT_TYPES:
                self._note_attachment(part, path, bool(block.get("toolset_name")), lookups)
        citations = block.get("citations") if block["type"] == "text" else None
        if citations and any(map(self._is_orphaned, citations)):
            self._flag("citation-orphaned")

    def _note_attachment(self, block: Json, path: str, in_toolset: bool, lookups: Lookups) -> None:
        source = source_of(block)
        if source["type"] == "file":
            self.notes.used_lookups = True
            if media := lookups.file(source["file_id"]):
                self._files[source["file_id"]] = media
        attachment = Attachment(block, path, media_of(source, self._files), in_toolset)
        self.notes.attachments.append(attachment)
        self._asks_for_citations |= attachment.asks_for_citations
        self._has_images |= attachment.type == "image"
        for n, part in enumerate(blocks_of(source.get("content"))):
            if part["type"] == "image":
                self._note_attachment(part, f"{path}.source.content.{n}", False, lookups)

    def _is_orphaned(self, citation: Json) -> bool:
        """Whether it cites a search result that is gone. Code may search without leaving one."""
        if "encrypted_index" not in citation or self._has_run_code or self._summaries:
            return False
        is_ours = bool(sealed_text(citation["encrypted_index"]))
        return citation["url"] not in self._found_urls if is_ours else not self._found_urls

    def _note_last_thought(self, blocks: list[Json], following: list[Json]) -> None:
        if not following or following[0]["role"] != "assistant":
            is_all = all(block["type"] == "thinking" for block in blocks)
            kind = "thinking-last/earlier" if following and is_all else "thinking-last"
            self._flag(kind, path=f"messages.{self._message}")

    def _abandon_open_calls(self) -> None:
        """Flag and forget the server calls of earlier messages: their results are overdue."""
        earlier = takewhile(lambda call: call.message < self._message, self._open_calls.values())
        for call in list(earlier):
            self._flag("server-call-unfinished", **describe_call(call))
            del self._open_calls[call.block["id"]]
            self._open_code.pop(call.block["id"], None)

    def _flag_unanswered(self, ids: list[str], message: int) -> None:
        cause = "/server-call" if ids[0].startswith("srvtoolu_") else ""
        self._flag(f"call-unanswered{cause}", path=f"messages.{message}", ids=", ".join(ids))

    def _flag(self, kind: str, /, **details: object) -> None:
        path = f"messages.{self._message}.content.{self._position}"
        self.notes.findings.append(Flaw(kind, {"path": path, **details}))


def _copied(value: T) -> T:
    """A copy with lists, sets and dicts of its own, whose items are shared."""
    twin = object.__new__(type(value))
    twin.__dict__ = {
        name: each.copy() if type(each) in (list, set, dict) else each
        for name, each in vars(value).items()
    }
    return twin


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()


def describe_call(call: ContextBlock) -> dict[str, object]:
    """A server call's path, name and id, as errors give them."""
    name = "mcp" if call.block["type"] == "mcp_tool_use" else call.block["name"]
    return {"path": f"messages.{call.message}", "name": name, "id": call.block["id"]}
