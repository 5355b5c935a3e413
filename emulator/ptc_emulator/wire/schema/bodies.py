"""The bodies of `/v1/messages` and `/v1/messages/count_tokens`."""

from pydantic_core import SchemaValidator
from pydantic_core import core_schema as core

from ptc_emulator.wire.schema.messages import MESSAGE, TEXT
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
    by_type,
    nullable,
    one_of,
    shape,
    string_or,
    typed,
    worded,
)
from ptc_emulator.wire.schema.tools import TOOL

PARALLELISM = {"disable_parallel_tool_use": BOOLEAN}
THINKING_OPTIONS = {"display": MAYBE_STRING, "block_binding": MAYBE_OBJECT}
MCP_SERVER = typed(
    {"name": STRING, "url": STRING},
    authorization_token=MAYBE_STRING,
    tool_configuration=nullable(
        shape({}, {"allowed_tools": nullable(STRINGS), "enabled": nullable(BOOLEAN)})
    ),
)
CONTAINER = core.union_schema(
    [
        (STRING, HIDDEN_LABELS[0]),
        (
            core.chain_schema(
                [
                    worded(OBJECT, "Input does not match the expected shape."),
                    shape({}, {"id": MAYBE_STRING, "skills": nullable(array(OBJECT, most=20))}),
                ]
            ),
            "ContainerParams",
        ),
    ],
    mode="left_to_right",
)
FRACTION = core.chain_schema([NUMBER, worded(core.float_schema(ge=0, le=1), "range: 0..1")])

# In the order in which the real API reports errors.
BODY_FIELDS: Fields = {
    "model": STRING,
    "tool_choice": by_type(
        auto=typed(None, **PARALLELISM),
        any=typed(None, **PARALLELISM),
        tool=typed({"name": STRING}, **PARALLELISM),
        none=typed(),
    ),
    "tools": array(TOOL),
    "messages": array(MESSAGE, most=100_000),
    "system": nullable(string_or(TEXT)),
    "thinking": by_type(
        enabled=typed({"budget_tokens": INTEGER}, **THINKING_OPTIONS),
        adaptive=typed(None, **THINKING_OPTIONS),
        between_tools=typed(),
        disabled=typed(),
    ),
    "output_config": MAYBE_OBJECT,
    "cache_control": CACHE_CONTROL,
    "max_tokens": core.chain_schema(
        [INTEGER, worded(core.int_schema(ge=0), "must be greater than or equal to 0")]
    ),
    "metadata": nullable(shape({}, {"user_id": MAYBE_STRING})),
    "stop_sequences": nullable(STRINGS),
    "temperature": nullable(FRACTION),
    "service_tier": one_of("auto", "standard_only"),
    "top_k": MAYBE_INTEGER,
    "top_p": nullable(FRACTION),
    "stream": BOOLEAN,
    "container": nullable(CONTAINER),
    "inference_geo": MAYBE_STRING,
    "thread": nullable(
        by_type(create=typed(), **{"continue": typed({"previous_message_id": STRING})})
    ),
    "mcp_servers": array(MCP_SERVER, most=20),
    "speed": nullable(one_of("standard", "fast")),
    "server_timeout_minutes": MAYBE_INTEGER,
    "fallbacks": ANYTHING,
    "fallback_credit_token": ANYTHING,
    **dict.fromkeys(
        (
            "billing_policy",
            "compaction",
            "context_management",
            "diagnostics",
            "output_format",
            "resumption",
        ),
        MAYBE_OBJECT,
    ),
}


def body_validator(required: set[str], without: set[str]) -> SchemaValidator:
    fields = {
        name: core.typed_dict_field(schema, required=name in required)
        for name, schema in BODY_FIELDS.items()
        if name not in without
    }
    return SchemaValidator(core.typed_dict_schema(fields, extra_behavior="forbid"))


MESSAGES_BODY = body_validator({"model", "messages", "max_tokens"}, set())
COUNT_TOKENS_BODY = body_validator(
    {"model", "messages"}, {"max_tokens", "container", "stream", "thread"}
)
