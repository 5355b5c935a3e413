"""One row of the list: a conversation, a batch, or an entry that belongs to neither."""

from dataclasses import dataclass, field

from ptc_emulator.inspector.savings import Savings
from ptc_emulator.inspector.search import SearchTerms
from ptc_emulator.journal.records import Problem
from ptc_emulator.wire.blocks import Json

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


@dataclass(slots=True)
class Summary:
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
