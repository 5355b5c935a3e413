"""What happened, in the forms that tests assert on."""

from dataclasses import dataclass, field
from typing import Any, Literal

ProblemKind = Literal[
    "refused_request",
    "unanswered_call",
    "unresumed_pause",
    "missing_blocks",
    "code_failed",
    "input_mismatch",
    "output_drift",
    "fault_not_fired",
    "unreached_steps",
    "script_miss",
]
NoticeKind = Literal[
    "repeated_calls",
    "changed_block",
    "unread_cache",
    "python_repr",
    "late_result",
    "slow_result",
    "failing_tool",
    "large_output",
    "stray_file",
    "loose_call",
    "script",
    "limit",
    "other",
]


@dataclass(frozen=True)
class Call:
    """A call of one of the agent's own tools."""

    id: str
    name: str
    input: dict[str, Any]
    from_code: bool
    result: str | None  # None until it is answered.
    is_error: bool


@dataclass(frozen=True)
class Execution:
    """A finished run of Python or bash."""

    id: str
    tool: str
    code: str
    stdout: str
    stderr: str
    return_code: int
    files: dict[str, str]  # File ids by name.


@dataclass(frozen=True)
class Request:
    """A request that reached the emulated API."""

    method: str
    path: str
    headers: dict[str, str]  # In lower case, without credentials.
    body: Any  # Its JSON, or its text if that was not JSON. None for no body, and for an upload.


@dataclass(frozen=True)
class Problem:
    """A mistake in the agent or the test, which the test's own assertions may have missed."""

    kind: ProblemKind
    message: str
    conversation: str | None = None
    tool: str | None = None  # The tool that it concerns.
    rule: str | None = None  # The rule that refused the request.
    drift: dict[str, Any] | None = field(default=None, compare=False)  # For `accept_output`.

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True)
class Verdict:
    problems: list[Problem]
    requests: int  # How many requests reached the emulated API.

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        """So that `assert emulator.verify()` can fail."""
        return self.ok
