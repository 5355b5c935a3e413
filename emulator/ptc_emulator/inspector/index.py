"""The conversations of every workspace, brought up to date with the journals when a page asks."""

import secrets
import weakref
from contextlib import suppress

from ptc_emulator.inspector.summary import Summary
from ptc_emulator.journal.records import Problem
from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.registry import Workspaces
from ptc_emulator.workspace.workspace import Workspace

# Agents' requests wait while we read, so a long backlog is taken over several polls.
_ENTRIES_PER_POLL = 2000


class _Shelf:
    """What has been read of one workspace. It must not keep a reset workspace's journal alive."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = weakref.ref(workspace)
        self.summaries: dict[str, Summary] = {}
        self.read = 0
        self.dropped = 0

    def take(self, workspace: Workspace, seq: int) -> Summary:
        entry = workspace.journal.entry(seq)
        own_id = entry["id"] if entry["kind"] == "batch" else f"entry-{seq}"
        row_id = entry["conversation"] or own_id
        if row_id not in self.summaries:
            started = workspace.journal.real_time_of(seq)
            title = _title(workspace, entry)
            self.summaries[row_id] = Summary(workspace.label, row_id, started, title)
        summary = self.summaries[row_id]
        summary.add(entry)
        if entry["kind"] in ("error", "left"):
            for unread in (*summary.requests[-1:], seq):
                with suppress(LookupError):  # The journal may have dropped it.
                    summary.terms.add_request(workspace.journal.entry(unread, raw=True)["raw"])
        self.read = seq
        return summary

    def take_verdict(self, workspace: Workspace) -> list[Summary]:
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


class Index:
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

    def find(self, workspace: Workspace, row_id: str) -> Summary | None:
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
