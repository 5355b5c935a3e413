"""The faults that a test can ask for, in a script's step or through the control API."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

FaultType = Literal[
    "rate_limit",
    "api_error",
    "overloaded",
    "thread_unsupported",
    "stream_error",
    "disconnect",
    "slow",
    "container_lost",
    "shuffle",
    "tool_error",
    "max_tokens",
    "refusal",
    "pause_turn",
]
ToolErrorCode = Literal[
    "unavailable", "too_many_requests", "execution_time_exceeded", "invalid_tool_input"
]

# By where they strike.
STATUS_FAULTS = frozenset({"rate_limit", "api_error", "overloaded"})
DELIVERY_FAULTS = frozenset({"stream_error", "disconnect", "slow"})


class Fault(BaseModel):
    """Something that goes wrong on purpose. A bare string is short for `{type: ...}`."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    type: FaultType
    times: int = Field(1, ge=1, description="How often it fires in a workspace.")
    retry_after: float = Field(
        0, ge=0, le=86_400, description="Seconds that a 429, 500 or 529 asks the client to wait."
    )
    delay: float = Field(0.05, ge=0, le=600, description="Seconds before each event, for `slow`.")
    error_code: ToolErrorCode = Field("unavailable", description="The code, for `tool_error`.")

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _reject_foreign_options(self) -> Self:
        owners = {"retry_after": STATUS_FAULTS, "delay": {"slow"}, "error_code": {"tool_error"}}
        for option, types in owners.items():
            if option in self.model_fields_set and self.type not in types:
                raise ValueError(f"`{option}` has no meaning for a {self.type} fault")
        return self
