"""An entry of `tools`."""

from typing import Any

from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from ptc_emulator.wire import client_tools, server_tools
from ptc_emulator.wire.schema.parts import (
    BOOLEAN,
    CITATIONS,
    INTEGER,
    MAYBE_INTEGER,
    MAYBE_OBJECT,
    MAYBE_STRING,
    MCP_TOOL,
    OBJECT,
    STRING,
    STRINGS,
    Fields,
    array,
    at_least,
    cacheable,
    matching,
    nullable,
    one_of,
    record,
    shape,
    text,
    typed,
)

TOOL_OPTIONS = {
    "allowed_callers": array(one_of(server_tools.DIRECT, *server_tools.CODE_CALLERS)),
    "defer_loading": BOOLEAN,
    "strict": BOOLEAN,
}
EXAMPLES = {"input_examples": array(OBJECT)}
DOMAINS = {"allowed_domains": nullable(STRINGS), "blocked_domains": nullable(STRINGS)}
MAYBE_POSITIVE = nullable(core.int_schema(strict=True, gt=0))
LOCATION = shape(
    {"type": one_of("approximate")},
    dict.fromkeys(("city", "country", "region", "timezone"), nullable(text(255))),
)
URL_SOURCE = shape(
    {"type": one_of("all", "none", "only", "except")}, {"tools": array(typed({"name": STRING}))}
)
MEMBER_CONFIG = shape({}, {"enabled": nullable(BOOLEAN), "defer_loading": nullable(BOOLEAN)})
OPTIONS_BY_NAME: dict[str, Fields] = {
    server_tools.WEB_SEARCH: {
        **DOMAINS,
        "max_uses": MAYBE_POSITIVE,
        "user_location": nullable(LOCATION),
    },
    server_tools.WEB_FETCH: {
        **DOMAINS,
        "max_uses": MAYBE_POSITIVE,
        "citations": CITATIONS,
        "max_content_tokens": MAYBE_POSITIVE,
        "url_sources": nullable(core.dict_schema(STRING, URL_SOURCE)),
    },
    "advisor": {
        "model": STRING,
        "caching": MAYBE_OBJECT,
        "max_tokens": nullable(at_least(1024)),
        "max_uses": MAYBE_POSITIVE,
    },
    "wait": {"max_wait_seconds": INTEGER},
    "computer": {"display_number": MAYBE_INTEGER},
}
INCLUSION = {"response_inclusion": one_of("full", "excluded")}
OPTIONS_BY_TYPE: dict[str, Fields] = {
    "web_search_20260318": INCLUSION,
    "web_fetch_20260309": {"use_cache": BOOLEAN},
    "web_fetch_20260318": {"use_cache": BOOLEAN, **INCLUSION},
    "text_editor_20250728": {"max_characters": MAYBE_POSITIVE},
    "computer_20251124": {"enable_zoom": BOOLEAN},
}


def defined_tool(tool_type: str, name: str) -> CoreSchema:
    display = {"display_width_px": at_least(1), "display_height_px": at_least(1)}
    return cacheable(
        {"name": one_of(name), **(display if name == "computer" else {})},
        **TOOL_OPTIONS,
        **(EXAMPLES if tool_type in client_tools.CLIENT_TYPES else {}),
        **OPTIONS_BY_NAME.get(name, {}),
        **OPTIONS_BY_TYPE.get(tool_type, {}),
    )


def client_toolset(members: tuple[str, ...]) -> CoreSchema:
    return cacheable(
        configs=nullable(shape({}, dict.fromkeys(members, nullable(MEMBER_CONFIG)))),
        allowed_callers=array(one_of(server_tools.DIRECT)),
    )


def tool_type(tool: Any) -> str:
    return str(tool.get("type") or "custom") if isinstance(tool, dict) else "custom"


TOOL = core.tagged_union_schema(
    {
        "custom": cacheable(
            {
                "name": matching("^[a-zA-Z0-9_-]{1,128}$"),
                "input_schema": record({"type": one_of("object")}, closed=False),
            },
            **TOOL_OPTIONS,
            **EXAMPLES,
            description=MAYBE_STRING,
            eager_input_streaming=nullable(BOOLEAN),
        ),
        **{
            tool_type: defined_tool(tool_type, name)
            for tool_type, name in (client_tools.CLIENT_TYPES | server_tools.SERVER_TYPES).items()
        },
        **{name: client_toolset(members) for name, members in client_tools.TOOLSET_MEMBERS.items()},
        "mcp_toolset": cacheable(
            {"mcp_server_name": STRING},
            configs=nullable(core.dict_schema(STRING, MEMBER_CONFIG)),
            default_config=MEMBER_CONFIG,
            tools=nullable(array(MCP_TOOL)),
        ),
    },
    discriminator=tool_type,
)
