"""The page's list: a row for each conversation or batch, and the filter that finds rows."""

import secrets
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ptc_emulator.inspector.savings import Savings
from ptc_emulator.journal.lines import prompts_in
from ptc_emulator.journal.records import Problem
from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.registry import Workspaces
from ptc_emulator.workspace.workspace import Workspace

_TERM_LENGTH = 20_000
_FIELDS_BY_KIND = {
    "request": ("model",),
    "pass": ("script",),
    "call": ("name",),
    "error": ("status", "message", "rule", "path"),
    "fault": ("type",),
    "container": ("id", "change"),
    "skill": ("name",),
    "batch": ("id", "detail"),
    "notice": ("message",),
}
_LABEL_LENGTH = 200
_STATUS_BY_STOP_REASON = {
    "tool_use": "waiting",
    "pause_turn": "waiting",
    "compaction": "waiting",
    "max_tokens": "cut short",
    "refusal": "cut short",
    "model_context_window_exceeded": "cut short",
}
_UNDONE = {"unanswered_call", "unresumed_pause", "unreached_steps"}
_REFUSALS = {"refused_request", "script_miss"}
# Problems that say no more than the status does, or that the agent has yet to put right.
_IMPLIED_BY_STATUS = {"running": _UNDONE, "waiting": _UNDONE, "refused": _UNDONE | _REFUSALS}
# Agents' requests wait while we read, so a long backlog is taken over several polls.
_ENTRIES_PER_POLL = 2000


class SearchTerms:
    def __init__(self) -> None:
        self._terms: set[str] = set()

    def add_entry(self, entry: Json) -> None:
        self._add(*(entry[name] for name in _FIELDS_BY_KIND.get(entry["kind"], ())))
        self._add(*prompts_in(entry.get("saw", [])))
        self._add(*(block.get("text") for block in entry.get("wrote", ())))

    def add_request(self, body: object) -> None:
        """For one that no pass read. It may have any shape, as it may have been refused for it."""
        self._add(*_texts_in(body))

    def __contains__(self, word: str) -> bool:
        return any(word in term for term in self._terms)

    def _add(self, *values: object) -> None:
        self._terms.update(str(value)[:_TERM_LENGTH].casefold() for value in values if value)


def _texts_in(value: object) -> Iterator[str]:
    match value:
        case str():
            yield value
        case list():
            for item in value:
                yield from _texts_in(item)
        case dict():
            names = ("model", "tools", "name", "messages", "content", "text")
            yield from _texts_in([value.get(name) for name in names])


@dataclass(slots=True)
class Row:
    workspace: str
    id: str
    started: float
    title: str
    seqs: list[int] = field(default_factory=list)
    requests: list[int] = field(default_factory=list)  # Those of `seqs` that are requests.
    revision: int = 0
    model: str | None = None
    script: str | None = None
    container: str | None = None
    calls: int = 0
    errors: int = 0
    failed_runs: int = 0
    late_results: int = 0
    has_first_pass: bool = False
    verdict: list[Problem] = field(default_factory=list)
    savings: Savings = field(default_factory=Savings)
    terms: SearchTerms = field(default_factory=SearchTerms)
    _status: str = "notice"
    _asked_for_summary: bool = False
    _container_changes: dict[str | None, str] = field(default_factory=dict)  # Since its request.

    @property
    def status(self) -> str:
        change = self._container_changes.get(self.container)
        return change.replace("_", " ") if change and self._status == "waiting" else self._status

    @property
    def problems(self) -> list[Problem]:
        implied = _IMPLIED_BY_STATUS.get(self.status, ())
        return [problem for problem in self.verdict if problem.kind not in implied]

    def add(self, entry: Json) -> None:
        self.seqs.append(entry["seq"])
        self.savings.add(entry)
        self.terms.add_entry(entry)
        self._status = self._status_after(entry) or self._status
        match entry["kind"]:
            case "request":
                self.model = entry["model"][:_LABEL_LENGTH]
                self.requests.append(entry["seq"])
                self._container_changes, self._asked_for_summary = {}, False
            case "pass":
                self.script = entry["script"] and entry["script"][:_LABEL_LENGTH]
                self.has_first_pass |= entry["step"] == 1
            case "compaction":
                self._asked_for_summary = entry["cause"] == "request"
            case "call" if entry["runs_on"] == "client":
                self.calls += 1
            case "result":
                self.late_results += entry["late"]
            case "execution":
                self.failed_runs += entry["return_code"] != 0
            case "response" if entry["container"]:
                self.container = entry["container"]["id"]
            case "container":
                self._container_changes[entry["id"]] = entry["change"]
            case "error":
                self.errors += 1

    def is_incomplete(self, dropped: int) -> bool:
        """Whether its start is among the `dropped` oldest entries, read by us or not."""
        began_earlier = self.savings.passes and not self.has_first_pass
        return self.seqs[0] <= dropped or bool(dropped and began_earlier)

    def matches(self, words: list[str]) -> bool:
        kinds = (problem.kind for problem in self.problems)
        own = " ".join([self.workspace, self.id, self.title, self.status, *kinds]).casefold()
        return all(word in own or word in self.terms for word in words)

    def describe(self) -> Json:
        names = ("workspace", "id", "started", "status", "model", "script")
        counts = ("calls", "errors", "failed_runs", "late_results")
        return {
            **{name: getattr(self, name) for name in names + counts},
            "title": self.title[:_LABEL_LENGTH],
            "passes": self.savings.passes,
            "problems": list(dict.fromkeys(problem.kind for problem in self.problems)),
        }

    def _status_after(self, entry: Json) -> str | None:
        match entry:
            case {"kind": "request"}:
                return "running"
            case {"kind": "response", "stop_reason": "compaction"} if self._asked_for_summary:
                return "done"
            case {"kind": "response", "stop_reason": reason}:
                return _STATUS_BY_STOP_REASON.get(reason, "done")
            case {"kind": "error"}:
                return "refused"
            case {"kind": "left"}:
                return "agent left"
            case {"kind": "fault", "type": "disconnect" | "no_response" | "end_in_block"}:
                return "cut"
            case {"kind": "batch", "conversation": None, "change": change}:
                return "done" if change == "ended" else "queued"
            case _:
                return None


class _Shelf:
    """What has been read of one workspace. It must not keep a reset workspace's journal alive."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = weakref.ref(workspace)
        self.summaries: dict[str, Row] = {}
        self.read = 0
        self.dropped = 0

    def take(self, workspace: Workspace, seq: int) -> Row:
        entry = workspace.journal.entry(seq)
        own_id = entry["id"] if entry["kind"] == "batch" else f"entry-{seq}"
        row_id = entry["conversation"] or own_id
        if row_id not in self.summaries:
            started = workspace.journal.real_time_of(seq)
            title = _title(workspace, entry)
            self.summaries[row_id] = Row(workspace.label, row_id, started, title)
        summary = self.summaries[row_id]
        summary.add(entry)
        if entry["kind"] in ("error", "left"):
            for unread in (*summary.requests[-1:], seq):
                with suppress(LookupError):  # The journal may have dropped it.
                    summary.terms.add_request(workspace.journal.entry(unread, raw=True)["raw"])
        self.read = seq
        return summary

    def take_verdict(self, workspace: Workspace) -> list[Row]:
        """Give each row its problems. Returns those for which that is a change."""
        found: dict[str | None, list[Problem]] = {}
        for problem in workspace.problems():
            found.setdefault(problem.conversation, []).append(problem)
        rows = self.summaries.values()
        changed = [row for row in rows if row.verdict != found.get(row.id, [])]
        for row in changed:
            row.verdict = found.get(row.id, [])
        return changed

    def forget_up_to(self, dropped: int) -> bool:
        """Whether that removed a row."""
        if dropped == self.dropped:
            return False
        self.dropped, self.read = dropped, max(self.read, dropped)
        gone = [each.id for each in self.summaries.values() if each.seqs[-1] <= dropped]
        for row_id in gone:
            del self.summaries[row_id]
        return bool(gone)


class RowIndex:
    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._shelves: dict[str, _Shelf] = {}
        self._revision = 0
        # Changes when a row goes, and differs between servers. A page then takes the list anew.
        self._edition = secrets.token_hex(4)

    def changes_since(self, cursor: str) -> Json:
        behind = self._catch_up()
        edition, _, revision = cursor.partition(".")
        known = edition == self._edition and revision.isdecimal() and len(revision) < 20
        since = int(revision) if known else 0
        shelves = self._shelves.values() if since < self._revision else ()
        return {
            "cursor": f"{self._edition}.{self._revision}",
            "replace": not known,
            "more": behind,
            "rows": [
                summary.describe()
                for shelf in shelves
                for summary in shelf.summaries.values()
                if summary.revision > since
            ],
        }

    def search(self, text: str) -> list[str]:
        """The keys of the rows that have every word of `text`."""
        words = text.casefold().split()
        return [
            f"{summary.workspace}/{summary.id}"
            for shelf in self._shelves.values()
            for summary in shelf.summaries.values()
            if summary.matches(words)
        ]

    def find(self, workspace: Workspace, row_id: str) -> Row | None:
        shelf = self._shelves.get(workspace.label)
        return shelf.summaries.get(row_id) if shelf and shelf.workspace() is workspace else None

    def _catch_up(self) -> bool:
        """Whether entries are left for the next poll."""
        current = self._workspaces.by_label
        for label, shelf in list(self._shelves.items()):
            if label not in current or shelf.workspace() is not current[label]:
                del self._shelves[label]
                self._edition = secrets.token_hex(4)
        allowance = _ENTRIES_PER_POLL
        for label, workspace in reversed(current.items()):
            if label not in self._shelves:
                self._shelves[label] = _Shelf(workspace)
            shelf = self._shelves[label]
            if shelf.forget_up_to(workspace.journal.dropped):
                self._edition = secrets.token_hex(4)
            if unread := range(shelf.read + 1, workspace.journal.sequence + 1)[:allowance]:
                allowance -= len(unread)
                self._revision += 1
                changed = [shelf.take(workspace, seq) for seq in unread]
                for summary in changed + shelf.take_verdict(workspace):
                    summary.revision = self._revision
        return not allowance


def _title(workspace: Workspace, first: Json) -> str:
    if first["conversation"] is None:
        detail = first.get("type") or first.get("detail")
        return str(first.get("message") or f"{first['kind'].capitalize()}: {detail}")
    conversation = workspace.conversations.by_key.get(int(first["conversation"], 16))
    return (conversation and conversation.title) or f"Conversation {first['conversation']}"
