"""Messages: their pairs of calls and results, sealed values, cache markers and thinking."""

from tests.rules.cases import (
    CALL,
    CODE_CALL,
    FILTERED_SEARCH,
    IMAGE,
    MARKER,
    OURS,
    SEARCH,
    SEARCH_CALL,
    case,
    said,
    text,
)
from tests.support.agents import Chat, assistant, direct_tool, result, user

OTHER_CALL = CALL | {"id": "toolu_2"}
NO_PAGES = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
PAGE = {"type": "web_search_result", "url": "https://a.example", "title": "A"}
REFERENCE = {"type": "tool_reference", "tool_name": "ask"}
PRINTED = {"stderr": "", "return_code": 0, "content": []}
MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
    "These blocks must remain as they were in the original response."
)


def unanswered(ids):
    return (
        f"messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: "
        f"{ids}. Each `tool_use` block must have a corresponding `tool_result` block in the next "
        "message."
    )


def orphaned(path, call_id):
    return (
        f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}. Each "
        "`tool_result` block must have a corresponding `tool_use` block in the previous message."
    )


def unfinished(name):
    return (
        f"messages.1: `{name}` tool use with id `srvtoolu_1` was found without a corresponding "
        f"`{name}_tool_result` block"
    )


def answered(*content, **fields):
    return said(CALL, then=[result(CALL, list(content), **fields)])


def code_result(**content):
    return {"type": "code_execution_tool_result", "tool_use_id": "srvtoolu_1", "content": content}


def after_thinking(edit=lambda blocks: blocks, model="claude-sonnet-4-6", **changes):
    """Sends back a message that thinks, searches, thinks again and answers."""

    def send(emulator):
        steps = [{"thinking": "Look.", "web_search": "tides"}, {"thinking": "So.", "text": "Two."}]
        emulator.script(*steps, {"text": "Welcome."}, match={"user": "think"})
        chat = Chat(emulator, "Think.", model=model, tools=[SEARCH], thinking={"type": "adaptive"})
        history = [user("Think."), assistant(edit(chat.send()["content"])), user("Thanks.")]
        return chat.post(messages=history, **changes)

    return send


CASES = [
    case("messages-empty", "messages: at least one message is required", messages=[]),
    case(
        "user-content-empty",
        "messages.2: user messages must have non-empty content",
        messages=said(text("So."), then=[]),
    ),
    case(
        "assistant-content-empty",
        "messages.1: all messages must have non-empty content except for the optional final "
        "assistant message",
        messages=said(),
    ),
    case("text-empty", "messages: text content blocks must be non-empty", messages=said(text(""))),
    *(
        case(
            "text-blank",
            "messages: text content blocks must contain non-whitespace text",
            messages=messages,
        )
        for messages in ([user(" \n")], said(text(" ")))
    ),
    case("call-unanswered", unanswered("toolu_1, toolu_2"), messages=said(CALL, OTHER_CALL)),
    case(
        "call-unanswered",
        unanswered("toolu_2"),
        messages=said(CALL, OTHER_CALL, then=[result(CALL)]),
    ),
    case(
        "call-unanswered",
        unanswered("toolu_1"),
        messages=said(CALL, then=[text("Here:"), result(CALL)]),
    ),
    case("call-unanswered", unanswered("toolu_1"), messages=said(CALL)[:2]),
    case(
        "call-ids-unique",
        "messages.1.content.1: `tool_use` ids must be unique",
        messages=said(CALL, CALL, then=[result(CALL)]),
    ),
    case(
        "result-orphaned",
        orphaned("messages.0.content.1", "toolu_1"),
        messages=[user("Go."), user([result(CALL)])],
    ),
    case(
        "result-orphaned",
        orphaned("messages.2.content.0", "srvtoolu_1"),
        messages=said(SEARCH_CALL, NO_PAGES, then=[result(SEARCH_CALL)]),
    ),
    case(
        "result-repeated",
        "messages.2.content.1: each tool_use must have a single result. Found multiple "
        "`tool_result` blocks with id: toolu_1",
        messages=said(CALL, then=[result(CALL), result(CALL)]),
    ),
    case(
        "result-error-empty",
        "messages.2.content.0.tool_result: content cannot be empty if `is_error` is true",
        messages=answered(is_error=True),
    ),
    case(
        "result-error-not-text",
        "messages.2.content.0.tool_result: all content must be type `text` if `is_error` is true",
        messages=answered(IMAGE, is_error=True),
    ),
    case(
        "result-status",
        "messages.2.content.0.tool_result: `status` cannot be used together with `is_error`" + OURS,
        messages=answered(text("No."), status="failed", is_error=True),
    ),
    case(
        "result-status",
        "messages.2.tool_result: `running` needs the wait tool" + OURS,
        messages=answered(status="running"),
    ),
    case(
        "result-toolset-name",
        "messages.2.content.0.tool_result: toolset_name must be 'computer', as on its tool_use"
        + OURS,
        messages=said(CALL | {"toolset_name": "computer"}, then=[result(CALL)]),
    ),
    case(
        "reference-unknown",
        "Tool reference 'ask' not found in available tools",
        messages=answered(REFERENCE),
    ),
    case(
        "reference-mixed",
        "Tool definitions/code execution functions cannot be mixed with other content",
        messages=answered(REFERENCE, text("Found.")),
        tools=[direct_tool()],
    ),
    *(
        case(
            "server-call-unfinished",
            unfinished(name),
            messages=said(SEARCH_CALL | {"name": name}),
        )
        for name in ("code_execution", "web_search", "tool_search_tool_regex")
    ),
    case(
        "server-call-unfinished",
        unfinished("code_execution"),
        tools=[FILTERED_SEARCH],
        messages=said(  # The nested call has lost its `caller`.
            CODE_CALL,
            SEARCH_CALL | {"id": "srvtoolu_2"},
            NO_PAGES | {"tool_use_id": "srvtoolu_2"},
            code_result(type="code_execution_result", stdout="", **PRINTED),
        ),
    ),
    *(
        case(
            "server-tool-dropped",
            f"{unfinished(name)}, but no `{name}` tool was provided",
            messages=said(SEARCH_CALL | {"name": name})[:2],
        )
        for name in ("web_search", "web_fetch", "code_execution", "tool_search_tool_bm25")
    ),
    case(
        "server-tool-dropped",
        f"{unfinished('web_search')}, but no `web_search` tool was provided",
        messages=said(SEARCH_CALL)[:2],
        tools=[direct_tool("web_search")],
    ),
    case(
        "server-result-orphaned",
        "messages.1.content.0: unexpected `tool_use_id` found in `web_search_tool_result` blocks: "
        "srvtoolu_1. Each `web_search_tool_result` block must have a corresponding "
        "`server_tool_use` block before it.",
        messages=said(NO_PAGES),
    ),
    case(
        "server-call-ids-unique",
        "messages.1.content.2: `server_tool_use` ids must be unique per assistant turn",
        messages=said(SEARCH_CALL, NO_PAGES, SEARCH_CALL, NO_PAGES),
    ),
    case(
        "encrypted-content",
        "messages.1.content.1: Invalid `encrypted_content` in `search_result` block",
        messages=said(SEARCH_CALL, NO_PAGES | {"content": [PAGE | {"encrypted_content": ""}]}),
    ),
    case(
        "encrypted-stdout",
        "messages.1.content.1: Invalid `encrypted_stdout` in `encrypted_code_execution_result` "
        "block",
        messages=said(
            CODE_CALL,
            code_result(type="encrypted_code_execution_result", encrypted_stdout="x", **PRINTED),
        ),
    ),
    case(
        "encrypted-index",
        "messages.1.content.0: Invalid `encrypted_index` in `web_search_result_location` citation"
        + OURS,
        messages=said(
            text("So.", citations=[{"type": "web_search_result_location", "encrypted_index": "x"}])
        ),
    ),
    case(
        "cache-markers",
        "A maximum of 4 blocks with cache_control may be provided. Found 5.",
        tools=[direct_tool(**MARKER)],
        system=[text("Be brief.", **MARKER)],
        messages=answered(text("Yes.", **MARKER), **MARKER),
        **MARKER,
    ),
    case(
        "thinking-signature",
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        after_thinking(lambda blocks: [blocks[0] | {"signature": ""}, *blocks[1:]]),
    ),
    case(
        "thinking-data",
        "messages.1.content.0: Invalid `data` in `redacted_thinking` block",
        messages=said({"type": "redacted_thinking", "data": "hidden"}, text("So.")),
    ),
    case(
        "thinking-edited",
        f"messages.1.content.0: {MODIFIED}",
        after_thinking(lambda blocks: [blocks[0] | {"thinking": "Other."}, *blocks[1:]]),
    ),
    case(
        "thinking-edited",
        f"messages.1.content.1: {MODIFIED}",
        after_thinking(lambda blocks: [blocks[0], *blocks[3:]]),
    ),
    case(
        "thinking-rebound",
        "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
        "different conversation. Remove the block, or set "
        '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".',
        after_thinking(model="claude-opus-5-6", system="Be brief."),
    ),
]
