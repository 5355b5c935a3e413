"""What happened, in the forms that tests assert on."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

ProblemKind = Literal[
    "refused_request",
    "unanswered_call",
    "unresumed_pause",
    "missing_blocks",
    "dead_container",
    "cut_call_answered",
    "code_failed",
    "tool_failed",
    "input_mismatch",
    "output_drift",
    "fault_not_fired",
    "unreached_steps",
    "script_miss",
    "escaped_request",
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
class RecordedRequest:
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
    drift: dict[str, Any] | None = field(default=None, hash=False)  # For `accept_output`.
    expected: bool = field(default=False, compare=False)  # Whether an expectation excuses it.

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True)
class VerdictNotice:
    """Something worth a look, which does not fail the test."""

    kind: NoticeKind
    message: str
    conversation: str | None = None
    tool: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


@dataclass(frozen=True)
class TokenUsage:
    """The sum of the `usage` of every response."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0


@dataclass(frozen=True)
class Verdict:
    problems: list[Problem]
    requests: int  # How many requests reached the emulated API.
    notices: list[VerdictNotice] = field(default_factory=list)
    usage: TokenUsage = TokenUsage()
    complaints: list[str] = field(default_factory=list)  # What a test should fail with.
    causes: list[str] = field(default_factory=list)  # What may explain a test's own failure.
    other_keys: int = 0  # If no request arrived: how many other keys got requests meanwhile.

    @classmethod
    def from_json(cls, answer: dict[str, Any]) -> Self:
        """Read the answer of `GET /_emulator/verify`."""
        return cls(
            [Problem(**each) for each in answer["problems"]],
            answer["requests"],
            [VerdictNotice(**each) for each in answer["notices"]],
            TokenUsage(**answer["usage"]),
            answer["complaints"],
            answer["causes"],
            answer["other_keys"],
        )

    @property
    def ok(self) -> bool:
        return not self.complaints and all(problem.expected for problem in self.problems)

    def __bool__(self) -> bool:
        """So that `assert emulator.verify()` can fail."""
        return self.ok


def checked_expectation(expectation: str) -> str:
    """Raises `ValueError` unless it is `KIND`, or `KIND:NAME` with a tool's name or a rule's id."""
    kind, known = expectation.partition(":")[0], get_args(ProblemKind)
    if kind not in known:
        raise ValueError(f"{kind!r} is no kind of problem. Use {', '.join(known)}.")
    return expectation
