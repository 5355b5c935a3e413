"""A message, and every kind of content block."""

from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from ptc_emulator.wire import server_tools
from ptc_emulator.wire.model_table import EFFORTS
from ptc_emulator.wire.schema.context import TOOL_CHANGES
from ptc_emulator.wire.schema.parts import (
    ANYTHING,
    BOOLEAN,
    CITATIONS,
    INTEGER,
    MAYBE_INTEGER,
    MAYBE_STRING,
    MCP_TOOL,
    OBJECT,
    STRING,
    STRINGS,
    Fields,
    array,
    by_type,
    cacheable,
    matching,
    nullable,
    one_of,
    record,
    shape,
    string_or,
    text,
    typed,
    worded,
)

CLIENT_ID = matching("^[a-zA-Z0-9_-]+$")
SERVER_ID = matching("^srvtoolu_[a-zA-Z0-9_]+$")
INPUT = worded(OBJECT, "Input should be a valid dictionary")
CALLER = nullable(
    by_type(direct=typed(), **dict.fromkeys(server_tools.CODE_CALLERS, typed({"tool_id": STRING})))
)


def citation(start: str, end: str, **source: CoreSchema) -> CoreSchema:
    """Left open, since a response's citation has more fields than a request's."""
    return shape({"cited_text": STRING, **source, start: INTEGER, end: INTEGER}, closed=False)


CITATION = by_type(
    char_location=citation("start_char_index", "end_char_index", document_index=INTEGER),
    page_location=citation("start_page_number", "end_page_number", document_index=INTEGER),
    content_block_location=citation("start_block_index", "end_block_index", document_index=INTEGER),
    search_result_location=citation(
        "start_block_index", "end_block_index", search_result_index=INTEGER, source=STRING
    ),
    web_search_result_location=shape(
        {"cited_text": STRING, "encrypted_index": STRING, "url": STRING}, closed=False
    ),
)
TEXT = cacheable({"text": STRING}, citations=nullable(array(CITATION)))
REMOTE_SOURCES = {"url": typed({"url": STRING}), "file": typed({"file_id": STRING})}
IMAGE_TYPE = one_of("image/jpeg", "image/png", "image/gif", "image/webp")
IMAGE = cacheable(
    {"source": by_type(base64=typed({"data": STRING, "media_type": IMAGE_TYPE}), **REMOTE_SOURCES)},
    transformations=nullable(shape({}, {"oversized_image": one_of("downsize", "error")})),
)
DOCUMENT_SOURCE = by_type(
    base64=typed({"data": STRING, "media_type": one_of("application/pdf")}),
    text=typed({"data": STRING, "media_type": one_of("text/plain")}),
    content=typed({"content": string_or(by_type(text=TEXT, image=IMAGE))}),
    **REMOTE_SOURCES,
)
DOCUMENT = cacheable(
    {"source": DOCUMENT_SOURCE}, citations=CITATIONS, context=MAYBE_STRING, title=MAYBE_STRING
)
SEARCH_RESULT = cacheable(
    {"content": array(by_type(text=TEXT)), "source": STRING, "title": STRING}, citations=CITATIONS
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
        server_tools.PYTHON,
        by_type(
            code_execution_result=execution("stdout"),
            encrypted_code_execution_result=execution("encrypted_stdout"),
        ),
    ),
    "bash_code_execution_tool_result": server_result(
        server_tools.BASH, by_type(bash_code_execution_result=execution("stdout"))
    ),
    "text_editor_code_execution_tool_result": server_result(
        server_tools.EDITOR,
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
    "web_search_tool_result": server_result(
        server_tools.WEB_SEARCH, array(WEB_PAGE), caller=CALLER
    ),
    "web_fetch_tool_result": server_result(
        server_tools.WEB_FETCH,
        by_type(
            web_fetch_result=typed(
                {"content": by_type(document=DOCUMENT), "url": STRING}, retrieved_at=MAYBE_STRING
            )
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
    server_tools.WEB_SEARCH,
    server_tools.WEB_FETCH,
    server_tools.PYTHON,
    server_tools.BASH,
    server_tools.EDITOR,
    server_tools.REGEX_SEARCH,
    server_tools.BM25_SEARCH,
    "advisor",
)
DOWNLOAD: Fields = {"download_id": STRING, "url": STRING}
BROWSER_STATE = cacheable(
    {"tabs": array(shape({"tab_id": STRING, "title": STRING, "url": STRING}, {"active": BOOLEAN}))},
    state_changes=nullable(
        array(
            by_type(
                tab_opened=typed({"tab_id": STRING}),
                download_started=typed(DOWNLOAD),
                download_completed=typed(DOWNLOAD, path=MAYBE_STRING, size_bytes=MAYBE_INTEGER),
                download_failed=typed(DOWNLOAD, error=MAYBE_STRING),
            )
        )
    ),
)
BLOCK = by_type(
    **READABLE,
    **SERVER_RESULTS,
    thinking=typed({"thinking": STRING, "signature": STRING}),
    redacted_thinking=typed({"data": STRING}),
    tool_use=cacheable(
        {"id": CLIENT_ID, "name": text(200), "input": INPUT},
        caller=CALLER,
        toolset_name=MAYBE_STRING,
    ),
    tool_result=cacheable(
        {"tool_use_id": CLIENT_ID},
        content=nullable(
            string_or(
                by_type(**READABLE, tool_reference=TOOL_REFERENCE, browser_state=BROWSER_STATE)
            )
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
    mcp_tool_listing=typed({"mcp_server_name": STRING, "tools": array(MCP_TOOL)}),
    compaction=cacheable(
        content=MAYBE_STRING,
        encrypted_content=MAYBE_STRING,
        signature=MAYBE_STRING,
        tool_changes=nullable(array(by_type(**TOOL_CHANGES))),
    ),
    fallback=typed({"from": OBJECT, "to": OBJECT}, trigger=ANYTHING),
    **TOOL_CHANGES,
)
MESSAGE = core.tagged_union_schema(
    {
        **dict.fromkeys(
            ("user", "assistant"), shape({"role": ANYTHING, "content": string_or(BLOCK)})
        ),
        "system": shape(
            {"role": ANYTHING},
            {
                "content": string_or(BLOCK),
                "clear_at": nullable(one_of("next_user_message", "never")),
                "output_config": nullable(record({}, {"effort": nullable(one_of(*EFFORTS))})),
            },
        ),
    },
    discriminator="role",
)
