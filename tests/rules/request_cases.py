"""Headers, the body's shape, models, threads and counting."""

import http.client
import json
from urllib.parse import urlsplit

import httpx2

from tests.rules.cases import (
    CALL,
    CODE_CALL,
    FILTERED_SEARCH,
    MARKER,
    NEW_VERSION,
    OURS,
    SEARCH,
    SEARCH_CALL,
    case,
    png,
    said,
    text,
)
from tests.support.agents import (
    CODE,
    MODEL,
    THREADS,
    assistant,
    direct_tool,
    message_of,
    post,
    send,
    tool,
    user,
)

COUNT = {"path": "/v1/messages/count_tokens", "max_tokens": ...}
DOCUMENT = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "a"}}
STORED = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
PLACE = {"document_index": 0, "document_title": None, "start_char_index": 0, "end_char_index": 3}
CITED = text("So.", citations=[{"type": "char_location", "cited_text": "So.", **PLACE}])
SCREEN = {"name": "computer", "display_width_px": 800, "display_height_px": 600}
MANUAL = {"type": "enabled", "budget_tokens": 1024}
EXTRA = "Extra inputs are not permitted"


def raw(content):
    return lambda emulator: send(emulator, "POST", "/v1/messages", content=content)


def announce_a_huge_body(emulator):
    connection = http.client.HTTPConnection(urlsplit(emulator.url).netloc)
    headers = {"x-api-key": emulator.api_key, "content-length": str(129 << 20)}
    connection.request("POST", "/v1/messages", headers=headers)
    with connection.getresponse() as answer:
        response = httpx2.Response(
            answer.status, headers=answer.getheaders(), content=answer.read()
        )
    connection.close()
    return response


def thread(emulator):
    """The fields that continue a new thread."""
    first = message_of(post(emulator, betas=[THREADS], thread={"type": "create"}))
    return {"betas": [THREADS], "thread": {"type": "continue", "previous_message_id": first["id"]}}


def continue_twice(emulator):
    continuing = thread(emulator)
    message_of(post(emulator, **continuing))
    return post(emulator, **continuing)


def continue_during_a_stream(emulator):
    continuing = thread(emulator)
    emulator.fault("slow", delay=0.3)
    body = {"model": MODEL, "max_tokens": 9, "messages": [user("More.")], "stream": True}
    headers = {"x-api-key": emulator.api_key, "anthropic-beta": THREADS, **NEW_VERSION}
    options = {"headers": headers, "json": body | {"thread": continuing["thread"]}}
    with httpx2.stream("POST", f"{emulator.url}/v1/messages", trust_env=False, **options):
        return post(emulator, **continuing)


def invalid(message, cause=None, **body):
    return case(f"field-invalid/{cause}" if cause else "field-invalid", message, **body)


CASES = [
    case("key-required", "x-api-key header is required", status=401, headers={"x-api-key": None}),
    case("key-invalid", "invalid x-api-key", status=401, headers={"x-api-key": "invalid-key"}),
    case(
        "key-invalid/well-formed",
        "API key is invalid.",
        status=401,
        headers={"x-api-key": "sk-ant-invalid"},
    ),
    case(
        "version-required",
        "anthropic-version: header is required",
        headers={"anthropic-version": None},
    ),
    case(
        "version-unknown",
        'anthropic-version: "2020-01-01" is not a valid version',
        headers={"anthropic-version": "2020-01-01"},
    ),
    case(
        "beta-unknown",
        "Unexpected value(s) `ptc-2025-01-01` for the `anthropic-beta` header. Please consult our "
        "documentation at platform.claude.com/docs or try again without the header.",
        betas=["ptc-2025-01-01", THREADS],
    ),
    case("beta-required", f"thread: {EXTRA}", thread={"type": "create"}),
    case(
        "beta-required",
        f"thinking.adaptive.block_binding: {EXTRA}",
        thinking={"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}},
    ),
    case(
        "body-too-large",
        "Request exceeds the maximum size of 128 MB." + OURS,
        announce_a_huge_body,
        status=413,
    ),
    case(
        "json-invalid/surrogate",
        "The request body is not valid JSON: no low surrogate in string: line 1 column <more>",
        raw(json.dumps({"model": "\ud83d"})),
    ),
    case("json-invalid", "The request body is not valid JSON: <more>", raw("{")),
    case(
        "json-invalid/depth",
        "The request body is not valid JSON: nested deeper <more>",
        raw("[" * 201 + "]" * 201),
    ),
    case("json-invalid/not-object", "The request body must be a JSON object, got list.", raw("[]")),
    case("beta-required", f"fallbacks: {EXTRA}", fallbacks="default"),
    case(
        "beta-required",
        f"output_config.task_budget: {EXTRA}",
        output_config={"task_budget": {"type": "tokens", "total": 20_000}},
    ),
    case(
        "beta-required/computer",
        "tools.0: Input tag 'computer_20251124' found using 'type' does not match any of the "
        "expected tags",
        tools=[SCREEN | {"type": "computer_20251124"}],
    ),
    case(
        "beta-required/output-format",
        "output_format: This field is deprecated. Use 'output_config.format' instead. <more>",
        output_format={"type": "json_schema", "schema": {"type": "string"}},
    ),
    case(
        "model-unknown/dotted",
        "model: claude-opus-4.6 was not found. Did you mean claude-opus-4-6?",
        status=404,
        model="claude-opus-4.6",
    ),
    case("field-unknown", f"output_config.verbosity: {EXTRA}", output_config={"verbosity": "low"}),
    case("field-unknown", f"metadata: {EXTRA}", metadata={}, **COUNT),
    case("field-required", "system.0.type: Field required", system=[{"text": "Be brief."}]),
    invalid("system: Input should be a valid array", "null", system=None),
    invalid("temperature: Input should be a valid number", "null", temperature=None),
    invalid("model: String should have at least 1 character", model=""),
    invalid("top_k: range: -1..100,000,000", top_k=-5),
    invalid("inference_geo: must be one of ['global', 'us']", inference_geo="eu"),
    invalid("metadata: Input does not match the expected shape.", metadata="me"),
    invalid(
        "metadata.user_id: String should have at most 512 characters",
        metadata={"user_id": "a" * 513},
    ),
    invalid(
        "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024",
        thinking=MANUAL | {"budget_tokens": 1023},
    ),
    invalid(
        "output_config.effort: Input should be 'low', 'medium', 'high', 'xhigh' or 'max'",
        output_config={"effort": "minimal"},
    ),
    invalid(
        "tools.0.web_search_20250305.max_uses: Input should be greater than 0",
        tools=[SEARCH | {"max_uses": 0}],
    ),
    invalid(
        "tools.0.custom.input_schema: Input does not match the expected shape.",
        tools=[direct_tool(input_schema=True)],
    ),
    invalid(
        "messages.1.content.0.tool_use.name: String should have at least 1 character",
        messages=said(CALL | {"name": ""}),
    ),
    invalid(
        "messages.0.content.0.image.source.base64.media_type: Input should be 'image/jpeg', <more>",
        messages=[user([png(media_type="image/jpg")])],
    ),
    invalid(
        "messages.0.content.0.document.source.text.media_type: Input should be 'text/plain'",
        messages=[user([DOCUMENT | {"source": DOCUMENT["source"] | {"media_type": "text/csv"}}])],
    ),
    case("field-required", "max_tokens: Field required", max_tokens=...),
    case("field-required", "model: Field required", model=...),
    case("field-required", "messages: Field required", messages=...),
    case("field-unknown", f"functions: {EXTRA}", functions=[]),
    case(
        "field-unknown",
        f"messages.1.content.0.text.parsed_output: {EXTRA}",
        messages=said(text("So.", parsed_output=None)),
    ),
    case(
        "field-unknown",
        f"messages.1.content.0.tool_use.index: {EXTRA}",
        messages=said(CALL | {"index": 0}),
    ),
    case(
        "field-unknown",
        f"messages.1.content.0.thinking.cache_control: {EXTRA}",
        messages=said({"type": "thinking", "thinking": "", "signature": "", **MARKER}),
    ),
    case(
        "field-unknown",
        f"tools.0.web_search_20250305.input_examples: {EXTRA}",
        tools=[SEARCH | {"input_examples": [{}]}],
    ),
    case(
        "field-unknown",
        f"tools.0.computer_toolset_20260801.configs.fly: {EXTRA}",
        tools=[{"type": "computer_toolset_20260801", "configs": {"fly": {}}}],
    ),
    invalid("max_tokens: must be greater than or equal to 0", max_tokens=-1),
    invalid("temperature: range: 0..1", temperature=1.5),
    invalid("tools: Input should be a valid array", "null", tools=None),
    invalid("tool_choice: Input should be an object", "null", tool_choice=None),
    invalid("stream: Input should be a valid boolean", "null", stream=None),
    invalid("container.ContainerParams: Input does not match the expected shape.", container=7),
    invalid(
        "tools.0.custom.allowed_callers.0: Input should be 'direct', 'code_execution_20250825', "
        "'code_execution_20260120' or 'code_execution_20260521'",
        tools=[tool(callers=["code"])],
    ),
    invalid(
        "tools.0.custom.name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'",
        "tool-name",
        tools=[direct_tool("a.b")],
    ),
    invalid(
        "tools.0: Input tag 'function' found using 'type' does not match any of the expected tags: "
        "'custom', <more>",
        "tool-type",
        tools=[{"type": "function"}],
    ),
    invalid(
        "messages.1.content.0.tool_use.input: Input should be a valid dictionary",
        "call-input",
        messages=said(CALL | {"input": "{}"}),
    ),
    invalid(
        "messages.1.content.0.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
        "call-id",
        messages=said(CALL | {"id": "call:1"}),
    ),
    invalid(
        "messages.1.content.0.server_tool_use.id: String should match pattern "
        "'^srvtoolu_[a-zA-Z0-9_]+$'",
        "call-id",
        messages=said(SEARCH_CALL | {"id": "call_1"}),
    ),
    invalid(
        "messages.1.content.0.server_tool_use.name: Input should be 'web_search', 'web_fetch', "
        "<more>",
        messages=said(SEARCH_CALL | {"name": "ask"}),
    ),
    invalid(
        "messages.1.content.1.code_execution_tool_result.content.RequestCodeExecutionToolResultError"
        ".type: Input should be 'code_execution_tool_result_error'",
        "server-result",
        messages=said(
            CODE_CALL,
            {
                "type": "code_execution_tool_result",
                "tool_use_id": "srvtoolu_1",
                "content": {"type": "code_execution_result", "stdout": ""},
            },
        ),
    ),
    case(
        "role-unknown",
        'messages: Unexpected role "tool". Allowed roles are "user" or "assistant"',
        messages=[{"role": "tool", "content": "4"}],
    ),
    case(
        "sampling-removed",
        "top_k: not supported with anthropic-version 2026-10-21" + OURS,
        headers=NEW_VERSION,
        top_k=5,
    ),
    case(
        "assistant-document",
        "messages.1.content.0: `document` blocks are not allowed in assistant messages" + OURS,
        headers=NEW_VERSION,
        messages=said(DOCUMENT),
    ),
    case(
        "user-citations",
        "messages.0.content.0: `citations` are not allowed on text in user messages" + OURS,
        headers=NEW_VERSION,
        messages=[user([CITED])],
    ),
    case(
        "model-unknown/retired", "model: claude-sonnet-4-5", status=404, model="claude-sonnet-4-5"
    ),
    case("model-unknown", "model: gpt-5", status=404, model="gpt-5"),
    case(
        "model-lacks-ptc",
        "'claude-haiku-4-5-20251001' does not support programmatic tool calling. The following "
        "tools have `allowed_callers` that require it: web_search, lookup. Explicitly set "
        '`allowed_callers=["direct"]` on these tools, or use a model that supports programmatic '
        "tool calling.",
        model="claude-haiku-4-5",
        tools=[FILTERED_SEARCH, tool()],
    ),
    case(
        "model-lacks-tool",
        "'claude-sonnet-4-6' does not support tool types: browser_toolset_20260801. "
        "Did you mean one of <more>",
        tools=[{"type": "browser_toolset_20260801"}],
    ),
    case(
        "model-lacks-forced-tools",
        'tool_choice: type "tool" and "any" are not supported for this model.',
        model="claude-opus-5-5",
        tools=[direct_tool()],
        tool_choice={"type": "any"},
    ),
    case(
        "model-lacks-prefill",
        "This model does not support assistant message prefill. The conversation must end with a "
        "user message.",
        messages=[user("Go."), assistant("{")],
    ),
    case(
        "model-lacks-manual-thinking",
        '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive" and '
        '"output_config.effort" to control thinking behavior.',
        model="claude-opus-4-7",
        thinking=MANUAL,
    ),
    case(
        "model-lacks-adaptive-thinking",
        "adaptive thinking is not supported on this model",
        model="claude-haiku-4-5",
        thinking={"type": "adaptive"},
    ),
    case(
        "thinking-forced-tool",
        "Thinking may not be enabled when tool_choice forces tool use.",
        thinking=MANUAL,
        tools=[direct_tool()],
        tool_choice={"type": "any"},
    ),
    case("file-not-found", "File not found: file_1", status=404, messages=[user([STORED])]),
    case(
        "thread-not-found",
        "No thread state was found for the requested `previous_message_id`. Replay the full "
        'conversation with `thread: {"type": "create"}` to start a new Thread.',
        status=404,
        betas=[THREADS],
        thread={"type": "continue", "previous_message_id": "msg_1"},
    ),
    case(
        "thread-already-continued",
        "The response named by `previous_message_id` has already been continued." + OURS,
        continue_twice,
    ),
    case(
        "thread-in-flight",
        "Another request is still continuing from this `previous_message_id`." + OURS,
        continue_during_a_stream,
    ),
    case(
        "thread-mismatch",
        "These must stay the same across a Thread and have changed: model." + OURS,
        lambda emulator: post(emulator, **thread(emulator), model="claude-opus-4-6"),
    ),
    case(
        "thread-create-only",
        "system: not allowed when continuing a Thread" + OURS,
        lambda emulator: post(emulator, **thread(emulator), system="Be brief."),
    ),
    case(
        "count-server-tools",
        "Server tools are not supported in the count_tokens endpoint: code_execution_20260120, "
        "web_search_20260209. Use the /v1/messages endpoint instead.",
        tools=[FILTERED_SEARCH],
        **COUNT,
    ),
    case(
        "count-server-tools",
        "Server tools are not supported in the count_tokens endpoint: code_execution_20260120. "
        "Use the /v1/messages endpoint instead.",
        tools=[CODE],
        **COUNT,
    ),
    case(
        "count-file-source",
        "File sources are not supported in the token counting endpoint.",
        messages=[user([STORED])],
        **COUNT,
    ),
]
