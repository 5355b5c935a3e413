"""The variations that a test can ask for, and the table of where each applies."""

import math
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ptc_emulator.variations.points import Point, PointKind, Trait
from ptc_emulator.wire.errors import ApiError

FaultType = Literal[
    "rate_limit",
    "api_error",
    "overloaded",
    "bad_request",
    "unauthorized",
    "prompt_too_long",
    "thread_unsupported",
    "stream_error",
    "disconnect",
    "slow",
    "container_lost",
    "shuffle",
    "tool_error",
    "max_tokens",
    "context_window",
    "refusal",
    "pause_turn",
    "compaction",
]
# Those that only an audit asks for. `audit/catalog.toml` says what each is.
AnyFaultType = Literal[
    FaultType,
    "no_response", "thread_expired", "late_result", "reordered",
    "pings", "new_event", "new_field", "tiny_deltas", "whole_deltas",
    "error_in_block", "end_in_block",
    "thinking", "redacted_thinking", "cited_text",
    "cut_text", "refused_text", "overflowed_text", "short_text", "cut_call", "no_call",
    "mixed_calls", "many_at_once", "many_in_turn", "bad_input", "late_remark",
]  # fmt: skip
ToolErrorCode = Literal[
    "unavailable", "too_many_requests", "execution_time_exceeded", "invalid_tool_input"
]


_CHANCES = {
    PointKind.REQUEST_ACCEPTED: "a valid request",
    PointKind.MAY_COMPACT: "a request with the `compact_20260112` edit",
    PointKind.PASS_STARTS: "a pass of the model",
    PointKind.ROUND_ENDS: "a step that calls only server tools",
    PointKind.TOOL_STARTS: "a server tool that runs",
    PointKind.CALLS_GROUPED: "code that waits for several calls at once",
    PointKind.CODE_SUSPENDS: "code that calls one of the agent's tools",
    PointKind.EVENT_SENT: "a response",
}


class Variation(NamedTuple):
    at: PointKind
    needs: tuple[Trait, ...] = ()
    must_recover: bool = False  # Otherwise an agent may give up after it.
    loses_state: bool = False  # Later code may miss variables or files through no fault of its own.
    status: int | None = None  # Of the error that it is.
    message: str = ""
    stop_reason: str | None = None  # Of the pass that it cuts short.

    @property
    def chance(self) -> str:
        """What must happen for it to apply, in words."""
        return "a threaded request" if Trait.THREADED in self.needs else _CHANCES[self.at]

    def applies_at(self, point: Point) -> bool:
        return self.at is point.kind and point.traits.issuperset(self.needs)


def _harmless(at: PointKind, *needs: Trait) -> Variation:
    return Variation(at, needs, must_recover=True)


def _cut(block: Trait, stop_reason: str) -> Variation:
    return Variation(PointKind.BLOCK_WRITTEN, (block,), loses_state=True, stop_reason=stop_reason)


_AT_REQUEST, _AT_PASS = PointKind.REQUEST_ACCEPTED, PointKind.PASS_STARTS
_IN_STREAMED_BLOCK = Trait.IN_BLOCK, Trait.STREAMED
VARIATIONS: dict[AnyFaultType, Variation] = {
    "rate_limit": Variation(
        _AT_REQUEST,
        status=429,
        message="This request would exceed your organization's rate limit. Try again later.",
    ),
    "api_error": Variation(_AT_REQUEST, status=500, message="Internal server error"),
    "overloaded": Variation(_AT_REQUEST, status=529, message="Overloaded"),
    "bad_request": Variation(_AT_REQUEST, status=400, message="Invalid request data"),
    "unauthorized": Variation(_AT_REQUEST, status=401, message="invalid x-api-key"),
    "prompt_too_long": Variation(
        _AT_REQUEST,
        (Trait.MESSAGE,),
        status=400,
        message="prompt is too long: {tokens} tokens > {window} maximum",
    ),
    "thread_unsupported": Variation(
        _AT_REQUEST, (Trait.THREADED,), status=400, message="Threads do not support this request."
    ),
    "stream_error": Variation(
        PointKind.EVENT_SENT, (Trait.MIDWAY,), status=529, message="Overloaded"
    ),
    "disconnect": Variation(PointKind.EVENT_SENT, (Trait.MIDWAY,)),
    "slow": Variation(PointKind.EVENT_SENT, (Trait.FIRST_EVENT,), must_recover=True),
    "container_lost": Variation(PointKind.CODE_SUSPENDS, loses_state=True),
    "shuffle": Variation(PointKind.CALLS_GROUPED, must_recover=True),
    "tool_error": Variation(PointKind.TOOL_STARTS, must_recover=True, loses_state=True),
    "max_tokens": Variation(_AT_PASS, loses_state=True, stop_reason="max_tokens"),
    "context_window": Variation(
        _AT_PASS, loses_state=True, stop_reason="model_context_window_exceeded"
    ),
    "refusal": Variation(_AT_PASS, loses_state=True, stop_reason="refusal"),
    "pause_turn": Variation(PointKind.ROUND_ENDS, must_recover=True),
    "compaction": Variation(PointKind.MAY_COMPACT, must_recover=True),
    "no_response": Variation(PointKind.EVENT_SENT, (Trait.OPENS_RESPONSE,)),
    "thread_expired": Variation(_AT_REQUEST, (Trait.CONTINUES_THREAD,)),
    "late_result": Variation(PointKind.CODE_SUSPENDS, loses_state=True),
    "reordered": _harmless(PointKind.CALLS_GROUPED),
    "pings": _harmless(PointKind.EVENT_SENT, Trait.OPENS_RESPONSE, Trait.STREAMED),
    "new_event": _harmless(PointKind.EVENT_SENT, Trait.OPENS_RESPONSE, Trait.STREAMED),
    "new_field": _harmless(PointKind.EVENT_SENT, Trait.OPENS_RESPONSE),
    "tiny_deltas": _harmless(PointKind.BLOCK_SPLIT),
    "whole_deltas": _harmless(PointKind.BLOCK_SPLIT),
    "error_in_block": Variation(
        PointKind.EVENT_SENT, _IN_STREAMED_BLOCK, status=529, message="Overloaded"
    ),
    "end_in_block": Variation(PointKind.EVENT_SENT, _IN_STREAMED_BLOCK),
    "thinking": _harmless(PointKind.BLOCK_WRITTEN, Trait.UNTHOUGHT),
    "redacted_thinking": _harmless(PointKind.BLOCK_WRITTEN, Trait.MAY_THINK),
    "cited_text": _harmless(PointKind.BLOCK_WRITTEN, Trait.CITABLE),
    "cut_text": _cut(Trait.TEXT, "max_tokens"),
    "refused_text": _cut(Trait.TEXT, "refusal"),
    "overflowed_text": _cut(Trait.TEXT, "model_context_window_exceeded"),
    "short_text": _cut(Trait.TEXT, "end_turn"),
    "cut_call": _cut(Trait.CALL, "max_tokens"),
    "no_call": _cut(Trait.CALL, "end_turn"),
    "mixed_calls": _harmless(PointKind.CALLS_CHOSEN, Trait.CAN_MIX),
    "many_at_once": _harmless(PointKind.CALLS_CHOSEN, Trait.CALLS_FROM_CODE),
    "many_in_turn": _harmless(PointKind.CALLS_CHOSEN, Trait.CALLS_FROM_CODE),
    "bad_input": _harmless(PointKind.CALLS_CHOSEN, Trait.CAN_MISFIT),
    "late_remark": _harmless(PointKind.CALLS_CHOSEN, Trait.BEFORE_ANSWER),
}
TYPES_BY_OPTION = {
    "retry_after": ("rate_limit", "api_error", "overloaded"),
    "delay": ("slow",),
    "error_code": ("tool_error",),
}


class AnyFault(BaseModel):
    """A row of the table with its options, as a test or an audit asks for it."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    type: AnyFaultType
    times: int = Field(default=1, ge=1, description="How often it fires in a workspace.")
    retry_after: float = Field(
        default=0,
        ge=0,
        le=86_400,
        description="Seconds that a 429, 500 or 529 asks the client to wait.",
    )
    delay: float = Field(
        default=0.05, ge=0, le=600, description="Seconds before each event, for `slow`."
    )
    error_code: ToolErrorCode = Field(
        default="unavailable", description="The code, for `tool_error`."
    )

    @property
    def variation(self) -> Variation:
        return VARIATIONS[self.type]

    def error(self, window: int = 0) -> ApiError:
        """The error that this fault is. `window` is the size of the model's context."""
        message = self.variation.message.format(window=window, tokens=window + window // 20)
        error = ApiError(self.variation.status or 500, message)
        error.on_purpose = True
        if self.type == "thread_unsupported":
            error.details = {"error_code": "thread_unsupported_request", "unsupported": ["hipaa"]}
        elif error.invites_retry:
            # SDKs read `retry-after: 0` as "back off as usual", and prefer `retry-after-ms`.
            error.headers = {
                "retry-after": str(math.ceil(self.retry_after)),
                "retry-after-ms": f"{max(self.retry_after * 1000, 1):.0f}",
                **({"anthropic-ratelimit-requests-remaining": "0"} if error.status == 429 else {}),
            }
        return error

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _reject_foreign_options(self) -> Self:
        for option, types in TYPES_BY_OPTION.items():
            if option in self.model_fields_set and self.type not in types:
                raise ValueError(f"`{option}` has no meaning for a {self.type} fault")
        return self


class Fault(AnyFault):
    """Something that goes wrong on purpose. A bare string is short for `{type: ...}`."""

    type: FaultType
