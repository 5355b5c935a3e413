"""One row of the list: a conversation, or an entry that belongs to none."""

from dataclasses import dataclass, field

from ptc_emulator.inspector.savings import Savings
from ptc_emulator.wire.blocks import Json

_LABEL_LENGTH = 200


@dataclass(slots=True)
class Summary:
    workspace: str
    id: str
    started: float
    title: str
    seqs: list[int] = field(default_factory=list)
    revision: int = 0
    status: str = "running"
    model: str | None = None
    script: str | None = None
    container: str | None = None
    calls: int = 0
    errors: int = 0
    has_first_pass: bool = False
    savings: Savings = field(default_factory=Savings)

    def add(self, entry: Json) -> None:
        self.seqs.append(entry["seq"])
        self.savings.add(entry)
        self.status = _status_after(entry, self.status)
        match entry["kind"]:
            case "request":
                self.model = entry["model"][:_LABEL_LENGTH]
            case "pass":
                self.script = entry["script"] and entry["script"][:_LABEL_LENGTH]
                self.has_first_pass |= entry["step"] == 1
            case "call" if entry["runs_on"] == "client":
                self.calls += 1
            case "response" if entry["container"]:
                self.container = entry["container"]["id"]
            case "error":
                self.errors += 1

    def is_incomplete(self, dropped: int) -> bool:
        """Whether its start is among the `dropped` oldest entries, read by us or not."""
        began_earlier = self.savings.passes and not self.has_first_pass
        return self.seqs[0] <= dropped or bool(dropped and began_earlier)

    def describe(self) -> Json:
        names = ("workspace", "id", "started", "status", "model", "script", "calls", "errors")
        return {
            **{name: getattr(self, name) for name in names},
            "title": self.title[:_LABEL_LENGTH],
            "passes": self.savings.passes,
        }


def _status_after(entry: Json, status: str) -> str:
    match entry:
        case {"kind": "request"}:
            return "running"
        case {"kind": "response", "stop_reason": "tool_use" | "pause_turn"}:
            return "waiting"
        case {"kind": "response"}:
            return "done"
        case {"kind": "error"}:
            return "refused"
        case {"kind": "fault", "type": "disconnect"}:
            return "cut"
        case {"kind": "container", "change": "expired"} if status == "waiting":
            return "expired"
        case {"kind": "notice", "conversation": None}:
            return "notice"
        case _:
            return status
