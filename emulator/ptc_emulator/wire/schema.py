"""The shape of a request body, as pydantic's core schemas.

The real API validates with pydantic too, so its paths and most of its wording come for free.
Nested values that the emulator never reads are only loosely checked: a false 400 is worse than a
missing one.
"""

from typing import Any

from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as core

from ptc_emulator.wire import tool_types as types

Fields = dict[str, CoreSchema]

# Labels of union arms that the real API leaves out of an error's path.
HIDDEN_LABELS = ("<string>", "<list>")

STRING = core.str_schema(strict=True)
INTEGER = core.int_schema(strict=True)
NUMBER = core.float_schema(strict=True)
BOOLEAN = core.bool_schema(strict=True)
OBJECT = core.dict_schema(strict=True)
ANYTHING = core.any_schema()
nullable = core.nullable_schema


def array(items: CoreSchema = ANYTHING, most: int | None = None) -> CoreSchema:
    return core.list_schema(items, strict=True, max_length=most, fail_fast=True)


def one_of(*values: str) -> CoreSchema:
    return core.literal_schema(list(values))


def matching(pattern: str) -> CoreSchema:
    return core.str_schema(strict=True, pattern=pattern)


def shape(required: Fields, optional: Fields | None = None, *, closed: bool = True) -> CoreSchema:
    fields = {name: core.typed_dict_field(schema) for name, schema in required.items()}
    for name, schema in (optional or {}).items():
        fields[name] = core.typed_dict_field(schema, required=False)
    return core.typed_dict_schema(fields, extra_behavior="forbid" if closed else "ignore")


def typed(required: Fields | None = None, **optional: CoreSchema) -> CoreSchema:
    """One arm of `by_type`, which has already checked its `type`."""
    return shape(required or {}, {"type": ANYTHING, **optional})


def by_type(**arms: CoreSchema) -> CoreSchema:
    return core.tagged_union_schema(dict(arms), discriminator="type")


def string_or(items: CoreSchema) -> CoreSchema:
    arms = zip((STRING, array(items)), HIDDEN_LABELS, strict=True)
    return core.union_schema(list(arms), mode="left_to_right")


def worded(schema: CoreSchema, message: str) -> CoreSchema:
    return core.custom_error_schema(schema, "worded", custom_error_message=message)


CACHE_CONTROL = nullable(by_type(ephemeral=shape({}, {"ttl": one_of("5m", "1h")}, closed=False)))
MAYBE_STRING = nullable(STRING)
MAYBE_INTEGER = nullable(INTEGER)
MAYBE_OBJECT = nullable(OBJECT)
STRINGS = array(STRING)


def cacheable(required: Fields | None = None, **optional: CoreSchema) -> CoreSchema:
    return typed(required, cache_control=CACHE_CONTROL, **optional)


# Content blocks

CLIENT_ID = matching("^[a-zA-Z0-9_-]+$")
SERVER_ID = matching("^srvtoolu_[a-zA-Z0-9_]+$")
INPUT = worded(OBJECT, "Input should be a valid dictionary")
CALLER = nullable(
    by_type(direct=typed(), **dict.fromkeys(types.CODE_CALLERS, typed({"tool_id": STRING})))
)
SOURCE = shape({"type": STRING}, {"file_id": STRING, "data": STRING, "url": STRING}, closed=False)
CITATION = shape({"type": STRING}, {"encrypted_index": STRING}, closed=False)
TEXT = cacheable({"text": STRING}, citations=nullable(array(CITATION)))
IMAGE = cacheable({"source": SOURCE}, transformations=MAYBE_OBJECT)
DOCUMENT = cacheable(
    {"source": SOURCE}, citations=MAYBE_OBJECT, context=MAYBE_STRING, title=MAYBE_STRING
)
SEARCH_RESULT = cacheable(
    {"content": array(by_type(text=TEXT)), "source": STRING, "title": STRING},
    citations=MAYBE_OBJECT,
)
TOOL_REFERENCE = cacheable({"tool_name": STRING})
READABLE = {"text": TEXT, "image": IMAGE, "document": DOCUMENT, "search_result": SEARCH_RESULT}


def server_result(name: str, successes: CoreSchema, **optional: CoreSchema) -> CoreSchema:
    """The error arm comes first, so a malformed success is blamed on it, as by the real API."""
    failure = shape(
        {"type": one_of(f"{name}_tool_result_error"), "error_code": STRING},
        {"error_message": MAYBE_STRING},
    )
    label = f"Request{name.title().replace('_', '')}ToolResultError"
    content = core.union_schema([(failure, label), (successes, "Result")], mode="left_to_right")
    return cacheable({"tool_use_id": SERVER_ID, "content": content}, **optional)


def execution(output: str) -> CoreSchema:
    outcome = {output: STRING, "stderr": STRING, "return_code": INTEGER, "content": array(OBJECT)}
    return typed(outcome, abort_reason=ANYTHING)


WEB_PAGE = typed(
    {"encrypted_content": STRING, "title": STRING, "url": STRING}, page_age=MAYBE_STRING
)
SERVER_RESULTS = {
    "code_execution_tool_result": server_result(
        types.PYTHON,
        by_type(
            code_execution_result=execution("stdout"),
            encrypted_code_execution_result=execution("encrypted_stdout"),
        ),
    ),
    "bash_code_execution_tool_result": server_result(
        types.BASH, by_type(bash_code_execution_result=execution("stdout"))
    ),
    "text_editor_code_execution_tool_result": server_result(
        types.EDITOR,
        by_type(
            text_editor_code_execution_view_result=shape(
                {"content": STRING, "file_type": STRING}, closed=False
            ),
            text_editor_code_execution_create_result=typed({"is_file_update": BOOLEAN}),
            text_editor_code_execution_str_replace_result=shape(
                {}, {"lines": nullable(STRINGS)}, closed=False
            ),
        ),
    ),
    "tool_search_tool_result": server_result(
        "tool_search",
        by_type(tool_search_tool_search_result=typed({"tool_references": array(TOOL_REFERENCE)})),
    ),
    "web_search_tool_result": server_result(types.WEB_SEARCH, array(WEB_PAGE), caller=CALLER),
    "web_fetch_tool_result": server_result(
        types.WEB_FETCH,
        by_type(
            web_fetch_result=typed({"content": DOCUMENT, "url": STRING}, retrieved_at=MAYBE_STRING)
        ),
        caller=CALLER,
    ),
    "advisor_tool_result": server_result("advisor", shape({"type": STRING}, closed=False)),
    "mcp_tool_result": cacheable(
        {"tool_use_id": STRING},
        content=string_or(by_type(text=TEXT, image=IMAGE)),
        is_error=BOOLEAN,
    ),
}
SERVER_TOOL_NAME = one_of(
    types.WEB_SEARCH,
    types.WEB_FETCH,
    types.PYTHON,
    types.BASH,
    types.EDITOR,
    types.REGEX_SEARCH,
    types.BM25_SEARCH,
    "advisor",
)
BLOCK = by_type(
    **READABLE,
    **SERVER_RESULTS,
    thinking=typed({"thinking": STRING, "signature": STRING}),
    redacted_thinking=typed({"data": STRING}),
    tool_use=cacheable(
        {"id": CLIENT_ID, "name": STRING, "input": INPUT}, caller=CALLER, toolset_name=MAYBE_STRING
    ),
    tool_result=cacheable(
        {"tool_use_id": CLIENT_ID},
        content=nullable(
            string_or(by_type(**READABLE, tool_reference=TOOL_REFERENCE, browser_state=OBJECT))
        ),
        is_error=nullable(BOOLEAN),
        status=nullable(one_of("running", "completed", "failed")),
        toolset_name=MAYBE_STRING,
    ),
    server_tool_use=cacheable(
        {"id": SERVER_ID, "name": SERVER_TOOL_NAME, "input": INPUT}, caller=CALLER
    ),
    mcp_tool_use=cacheable(
        {"id": CLIENT_ID, "name": STRING, "server_name": STRING, "input": INPUT}
    ),
    container_upload=cacheable({"file_id": STRING}),
    **dict.fromkeys(
        ("compaction", "fallback", "mcp_tool_listing", "tool_addition", "tool_removal"), OBJECT
    ),
)
MESSAGE = core.tagged_union_schema(
    {
        **dict.fromkeys(
            ("user", "assistant"), shape({"role": ANYTHING, "content": string_or(BLOCK)})
        ),
        "system": shape(
            {"role": ANYTHING},
            {"content": string_or(BLOCK), "clear_at": MAYBE_STRING, "output_config": MAYBE_OBJECT},
        ),
    },
    discriminator="role",
)

# Tools

TOOL_OPTIONS = {
    "allowed_callers": array(one_of(types.DIRECT, *types.CODE_CALLERS)),
    "defer_loading": BOOLEAN,
    "strict": BOOLEAN,
}
EXAMPLES = {"input_examples": array(OBJECT)}
DOMAINS = {"allowed_domains": nullable(STRINGS), "blocked_domains": nullable(STRINGS)}
URL_SOURCE = shape({"type": STRING}, {"tools": array(typed({"name": STRING}))})
MEMBER_CONFIG = shape({}, {"enabled": nullable(BOOLEAN), "defer_loading": nullable(BOOLEAN)})
MCP_TOOL = shape({"name": STRING, "input_schema": OBJECT}, {"description": MAYBE_STRING})
OPTIONS_BY_NAME: dict[str, Fields] = {
    types.WEB_SEARCH: {
        **DOMAINS,
        "max_uses": MAYBE_INTEGER,
        "user_location": nullable(shape({}, {"country": MAYBE_STRING}, closed=False)),
    },
    types.WEB_FETCH: {
        **DOMAINS,
        "max_uses": MAYBE_INTEGER,
        "citations": MAYBE_OBJECT,
        "max_content_tokens": MAYBE_INTEGER,
        "url_sources": nullable(core.dict_schema(STRING, URL_SOURCE)),
    },
    "advisor": {
        "model": STRING,
        "caching": MAYBE_OBJECT,
        "max_tokens": MAYBE_INTEGER,
        "max_uses": MAYBE_INTEGER,
    },
    "wait": {"max_wait_seconds": INTEGER},
    "computer": {"display_number": MAYBE_INTEGER},
}
INCLUSION = {"response_inclusion": one_of("full", "excluded")}
OPTIONS_BY_TYPE: dict[str, Fields] = {
    "web_search_20260318": INCLUSION,
    "web_fetch_20260309": {"use_cache": BOOLEAN},
    "web_fetch_20260318": {"use_cache": BOOLEAN, **INCLUSION},
    "text_editor_20250728": {"max_characters": MAYBE_INTEGER},
    "computer_20251124": {"enable_zoom": BOOLEAN},
}


def defined_tool(tool_type: str, name: str) -> CoreSchema:
    display = {"display_width_px": INTEGER, "display_height_px": INTEGER}
    return cacheable(
        {"name": one_of(name), **(display if name == "computer" else {})},
        **TOOL_OPTIONS,
        **(EXAMPLES if tool_type in types.CLIENT_TYPES else {}),
        **OPTIONS_BY_NAME.get(name, {}),
        **OPTIONS_BY_TYPE.get(tool_type, {}),
    )


def client_toolset(members: tuple[str, ...]) -> CoreSchema:
    return cacheable(
        configs=nullable(shape({}, dict.fromkeys(members, nullable(MEMBER_CONFIG)))),
        allowed_callers=array(one_of(types.DIRECT)),
    )


def tool_type(tool: Any) -> str:
    return str(tool.get("type") or "custom") if isinstance(tool, dict) else "custom"


TOOL = core.tagged_union_schema(
    {
        "custom": cacheable(
            {
                "name": matching("^[a-zA-Z0-9_-]{1,128}$"),
                "input_schema": shape({"type": one_of("object")}, closed=False),
            },
            **TOOL_OPTIONS,
            **EXAMPLES,
            description=MAYBE_STRING,
            eager_input_streaming=nullable(BOOLEAN),
        ),
        **{
            tool_type: defined_tool(tool_type, name)
            for tool_type, name in (types.CLIENT_TYPES | types.SERVER_TYPES).items()
        },
        **{name: client_toolset(members) for name, members in types.TOOLSET_MEMBERS.items()},
        "mcp_toolset": cacheable(
            {"mcp_server_name": STRING},
            configs=nullable(core.dict_schema(STRING, MEMBER_CONFIG)),
            default_config=MEMBER_CONFIG,
            tools=nullable(array(MCP_TOOL)),
        ),
    },
    discriminator=tool_type,
)

# Bodies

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
