"""Faults: how a test, a script's step or the audit asks for a variation."""

import math
from difflib import get_close_matches
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, WithJsonSchema, model_validator

from ptc_emulator.variations.points import PointKind, Trait
from ptc_emulator.variations.table import ALIASES, VARIATIONS, Variation, variation_named
from ptc_emulator.wire.errors import ApiError

FAULT_NAMES = list(dict.fromkeys([*ALIASES, *(each.id for each in VARIATIONS.values() if each.at)]))

_OPTIONS = {option for each in VARIATIONS.values() for option in each.options}
_NEED_A_CALL = (
    PointKind.ROUND_ENDS,
    PointKind.TOOL_STARTS,
    PointKind.CALLS_GROUPED,
    PointKind.CODE_SUSPENDS,
    PointKind.CALLS_ANSWERED,
)


def _known(name: str) -> str:
    if name in FAULT_NAMES:
        return name
    if name in VARIATIONS:
        raise ValueError(f"{name} is a chat that the audit holds, so no fault can ask for it")
    close = get_close_matches(name, FAULT_NAMES, 1)
    hint = f"Did you mean '{close[0]}'?" if close else "docs/faults.md lists them."
    raise ValueError(f"no fault is named '{name[:100]}'. {hint}")


FaultName = Annotated[
    str, AfterValidator(_known), WithJsonSchema({"enum": [*FAULT_NAMES], "type": "string"})
]
ToolErrorCode = Literal[
    "unavailable", "too_many_requests", "execution_time_exceeded", "invalid_tool_input"
]


class Fault(BaseModel):
    """Something that goes wrong on purpose. A bare string is short for `{type: ...}`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    type: FaultName
    at: int | None = Field(
        default=None, ge=1, description="At which of the places where it applies it first fires."
    )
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

    @cached_property
    def variation(self) -> Variation:
        # `refusal` is both an alias and an id. With a place it is the audit's run, so the id wins.
        return (VARIATIONS.get(self.type) if self.at else None) or variation_named(self.type)

    @property
    def stop_reason(self) -> str | None:
        return self.variation.stop_reason

    @property
    def is_as_audited(self) -> bool:
        """Whether it repeats a run of the audit, in which a test's assertions must still hold."""
        return self.at is not None

    def error(self, window: int = 0) -> ApiError:
        """The error that this fault is. `window` is the size of the model's context."""
        variation = self.variation
        message = variation.message.format(window=window, tokens=window + window // 20)
        error = ApiError(variation.status or 500, message, details=variation.details)
        if error.invites_retry:
            # SDKs read `retry-after: 0` as "back off as usual", and prefer `retry-after-ms`.
            error.headers = {
                "retry-after": str(math.ceil(self.retry_after)),
                "retry-after-ms": f"{max(self.retry_after * 1000, 1):.0f}",
                **({"anthropic-ratelimit-requests-remaining": "0"} if error.status == 429 else {}),
            }
        return error

    def check_in_step(self, *, step_calls: bool) -> None:
        """Raise `ValueError` if a script's step can't have this fault."""
        variation = self.variation
        if (
            variation.needs & {Trait.THREADED, Trait.CONTINUES_THREAD}
            or variation.at in (PointKind.BATCH_ROUTE, PointKind.BATCH_LINE)
            or variation.outlasts_retries
        ):
            raise ValueError(f"{self.type} strikes before any step; use the control API")
        if self.at:
            raise ValueError("a step's fault fires in that step, so it takes no place")
        if variation.at in _NEED_A_CALL and not step_calls:
            kind = "tool" if variation.at is PointKind.CALLS_ANSWERED else "server tool"
            raise ValueError(f"a {self.type} fault needs a step that calls a {kind}")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        """Read a bare name and `name@N`, and let an id bring its row's `times`."""
        fields = {"type": value} if isinstance(value, str) else value
        if not isinstance(fields, dict) or not isinstance(fields.get("type"), str):
            return fields
        name, _, place = fields["type"].partition("@")
        if place.isdecimal() and "at" not in fields:
            fields = fields | {"type": name, "at": int(place)}
        # A default is left unset, since a stored script's identity depends on what it sets.
        times = VARIATIONS[name].times if name in VARIATIONS else 1
        return fields if times == 1 else {"times": times} | fields

    @model_validator(mode="after")
    def _reject_foreign_options(self) -> Self:
        if foreign := self.model_fields_set & _OPTIONS.difference(self.variation.options):
            raise ValueError(f"`{min(foreign)}` has no meaning for a {self.type} fault")
        return self
