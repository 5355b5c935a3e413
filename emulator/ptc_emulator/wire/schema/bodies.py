"""The bodies of `/v1/messages` and `/v1/messages/count_tokens`."""

from functools import cached_property
from typing import Any

from pydantic_core import SchemaValidator
from pydantic_core import core_schema as core

from ptc_emulator.wire.model_table import EFFORTS
from ptc_emulator.wire.schema.context import COMPACTION, CONTEXT_MANAGEMENT
from ptc_emulator.wire.schema.messages import MESSAGE
from ptc_emulator.wire.schema.parts import (
    ANYTHING,
    BOOLEAN,
    CACHE_CONTROL,
    HIDDEN_LABELS,
    INTEGER,
    MAYBE_INTEGER,
    MAYBE_OBJECT,
    MAYBE_STRING,
    NUMBER,
    OBJECT,
    STRING,
    STRINGS,
    Fields,
    array,
    at_least,
    by_type,
    nullable,
    one_of,
    record,
    shape,
    string_or,
    text,
    typed,
    worded,
)
from ptc_emulator.wire.schema.tools import TOOL

PARALLELISM = {"disable_parallel_tool_use": BOOLEAN}
THINKING_OPTIONS = {
    "display": nullable(one_of("summarized", "omitted", "updates", "titles")),
    "block_binding": MAYBE_OBJECT,
}
THINKING = by_type(
    enabled=typed({"budget_tokens": at_least(1024)}, **THINKING_OPTIONS),
    adaptive=typed(None, **THINKING_OPTIONS),
    between_tools=typed(),
    disabled=typed(),
)
OUTPUT_FORMAT = nullable(shape({"type": one_of("json_schema"), "schema": OBJECT}))
OUTPUT_CONFIG = nullable(
    record(
        {},
        {
            "effort": nullable(one_of(*EFFORTS)),
            "format": OUTPUT_FORMAT,
            "task_budget": nullable(
                shape({"type": one_of("tokens"), "total": INTEGER}, {"remaining": MAYBE_INTEGER})
            ),
        },
    )
)
SYSTEM_TEXT = shape(
    {"type": one_of("text"), "text": STRING},
    {"cache_control": CACHE_CONTROL, "citations": ANYTHING},
)
SPEED = nullable(one_of("standard", "fast"))
FALLBACK = shape(
    {"model": STRING},
    {
        "max_tokens": MAYBE_INTEGER,
        "output_config": OUTPUT_CONFIG,
        "speed": SPEED,
        "thinking": nullable(THINKING),
    },
    closed=False,
)
MCP_SERVER = typed(
    {"name": STRING, "url": STRING},
    authorization_token=MAYBE_STRING,
    tool_configuration=nullable(
        shape({}, {"allowed_tools": nullable(STRINGS), "enabled": nullable(BOOLEAN)})
    ),
)
SKILL = shape({"type": one_of("anthropic", "custom"), "skill_id": text()}, {"version": text()})
CONTAINER = core.union_schema(
    [
        (STRING, HIDDEN_LABELS[0]),
        (
            record({}, {"id": MAYBE_STRING, "skills": nullable(array(SKILL, most=20))}),
            "ContainerParams",
        ),
    ],
    mode="left_to_right",
)
FRACTION = core.chain_schema([NUMBER, worded(core.float_schema(ge=0, le=1), "range: 0..1")])

# In the order in which the real API reports errors.
BODY_FIELDS: Fields = {
    "model": text(),
    "tool_choice": by_type(
        auto=typed(None, **PARALLELISM),
        any=typed(None, **PARALLELISM),
        tool=typed({"name": STRING}, **PARALLELISM),
        none=typed(),
    ),
    "tools": array(TOOL),
    "messages": array(MESSAGE, most=100_000),
    "system": string_or(SYSTEM_TEXT),
    "thinking": THINKING,
    "output_config": OUTPUT_CONFIG,
    "cache_control": CACHE_CONTROL,
    "max_tokens": core.chain_schema(
        [INTEGER, worded(core.int_schema(ge=0), "must be greater than or equal to 0")]
    ),
    "metadata": nullable(
        record({}, {"user_id": nullable(core.str_schema(strict=True, max_length=512))})
    ),
    "stop_sequences": nullable(STRINGS),
    "temperature": FRACTION,
    "service_tier": one_of("auto", "standard_only"),
    "top_k": core.chain_schema(
        [INTEGER, worded(core.int_schema(ge=-1, le=100_000_000), "range: -1..100,000,000")]
    ),
    "top_p": FRACTION,
    "stream": BOOLEAN,
    "container": nullable(CONTAINER),
    "inference_geo": nullable(
        core.chain_schema(
            [STRING, worded(one_of("global", "us"), "must be one of ['global', 'us']")]
        )
    ),
    "thread": nullable(
        by_type(create=typed(), **{"continue": typed({"previous_message_id": STRING})})
    ),
    "mcp_servers": array(MCP_SERVER, most=20),
    "speed": SPEED,
    "server_timeout_minutes": MAYBE_INTEGER,
    "fallbacks": nullable(string_or(FALLBACK, most=3)),
    "output_format": OUTPUT_FORMAT,
    "diagnostics": nullable(shape({}, {"previous_message_id": MAYBE_STRING})),
    "safeguards": ANYTHING,  # Claude Code sends it, and no SDK describes it.
    "fallback_credit_token": ANYTHING,
    "context_management": CONTEXT_MANAGEMENT,
    "compaction": COMPACTION,
    "billing_policy": MAYBE_OBJECT,
    "resumption": MAYBE_OBJECT,
}


class BodySchema:
    """An endpoint's validators, each built when it is first needed."""

    def __init__(self, required: set[str], without: set[str]) -> None:
        fields = {
            name: core.typed_dict_field(schema, required=name in required)
            for name, schema in BODY_FIELDS.items()
            if name not in without
        }
        self._schema = core.typed_dict_schema(fields, extra_behavior="forbid")

    @cached_property
    def strict(self) -> SchemaValidator:
        return SchemaValidator(self._schema)

    @cached_property
    def lenient(self) -> SchemaValidator:
        """Ignores unknown fields at every level."""
        return SchemaValidator(_opened(self._schema))


def _opened(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {key: _opened(value) for key, value in schema.items() if key != "extra_behavior"}
    return type(schema)(map(_opened, schema)) if isinstance(schema, list | tuple) else schema


MESSAGES_BODY = BodySchema({"model", "messages", "max_tokens"}, set())
COUNT_TOKENS_BODY = BodySchema(
    {"model", "messages"},
    {
        "max_tokens", "metadata", "stop_sequences", "temperature", "service_tier", "top_k", "top_p",
        "stream", "container", "inference_geo", "thread",
    },
)  # fmt: skip
