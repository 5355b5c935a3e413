"""Messages: their pairs of calls and results, sealed values, cache markers and thinking."""

from ptc_emulator.wire.seals import seal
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
THOUGHT = {"type": "thinking", "thinking": "So.", "signature": "E" * 200}
FOUND = {"type": "search_result", "source": "a", "title": "A", "content": [text("So.")]}
SEARCHED = (SEARCH_CALL, NO_PAGES | {"content": [PAGE | {"encrypted_content": seal(b"So.")}]})
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
ENDS_IN_THINKING = "messages.1: The final block in an assistant message cannot be `thinking`."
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


def cited(index, url=PAGE["url"]):
    citation = {"type": "web_search_result_location", "cited_text": "So.", "title": None}
    return text("So.", citations=[citation | {"url": url, "encrypted_index": index}])


def browsed(member, *content, **fields):
    call = CALL | {"name": member, "toolset_name": "browser"}
    return said(call, then=[result(call, list(content), toolset_name="browser", **fields)])


def tabs(*active, **fields):
    tab = {"title": "A", "url": "https://a.example"}
    entries = [tab | {"tab_id": str(index), "active": each} for index, each in enumerate(active)]
    return {"type": "browser_state", "tabs": entries, **fields}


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
        "call-unanswered/server-call",
        unanswered("srvtoolu_1"),
        messages=said(CALL | {"id": "srvtoolu_1"}),
    ),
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
        "result-status/running",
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
        "server-call-unfinished/caller",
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
        "messages.1.content.0.citations.0: Invalid `encrypted_index` in `text` block",
        messages=said(cited("x")),
    ),
    case(
        "cache-markers",
        "A maximum of 4 blocks with cache_control may be provided. Found 5.",
        tools=[direct_tool(**MARKER)],
        system=[text("Be brief.", **MARKER)],
        messages=[*answered(text("Yes.", **MARKER)), user([text("And?", **MARKER)])],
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
    case(
        "thinking-last",
        ENDS_IN_THINKING,
        messages=said(text("So."), THOUGHT),
        model="claude-opus-5",
    ),
    case("thinking-last", ENDS_IN_THINKING, messages=said(THOUGHT)[:2], model="claude-opus-5"),
    case("thinking-last/earlier", ENDS_IN_THINKING, messages=said(THOUGHT)),
    case(
        "prefill-whitespace",
        "messages: final assistant content cannot end with trailing whitespace",
        model="claude-haiku-4-5",
        messages=[user("Go."), assistant("So: ")],
    ),
    case(
        "text-empty/cached",
        "messages.0.content.0.text: cache_control cannot be set for empty text blocks",
        messages=[user([text("", **MARKER), text("Go.")])],
    ),
    *(
        case(
            "block-misplaced",
            f"messages.{index}: `{block['type']}` blocks can only be in `{role}` messages",
            messages=said(block) if index else [user([block])],
        )
        for index, block, role in [
            (0, CALL, "assistant"),
            (1, result(CALL), "user"),
            (1, FOUND, "user"),
        ]
    ),
    case(
        "block-misplaced/image",
        "messages.1.content: 'image' blocks are not permitted within assistant turns.",
        messages=said(IMAGE),
    ),
    case(
        "result-mixed",
        "messages.2.content.0.tool_result: if any blocks in a tool result are of type "
        "`search_result`, all blocks must be of that type",
        messages=answered(FOUND, text("One hit.")),
    ),
    case(
        "result-toolset-name/unexpected",
        "messages.2.content.0.tool_result: toolset_name is set, but its tool_use has none" + OURS,
        messages=answered(toolset_name="computer"),
    ),
    *(
        case(
            "result-toolset-content",
            f"messages.2.content.0.tool_result: {start}<more>",
            messages=messages,
        )
        for start, messages in [
            ("a toolset's result may hold only", browsed("find", FOUND)),
            ("a browser_state block is allowed once", answered(tabs())),
            ("a browser_state block is allowed once", browsed("find", tabs(), tabs())),
            ("the result of `list_tabs`", browsed("list_tabs", text("None."))),
            ("browser_state must have exactly one active", browsed("find", tabs(True, True))),
            ("browser_state.state_changes", browsed("find", tabs(state_changes=[]))),
            (
                "browser_state reports an opened tab",
                browsed("find", tabs(state_changes=[{"type": "tab_opened", "tab_id": "7"}])),
            ),
        ]
    ),
    *(
        case(
            "citation-orphaned",
            f"messages.1.content.{len(blocks) - 1}: Could not find search result for "
            "citation index.",
            messages=said(*blocks),
        )
        for blocks in ([cited("E" * 200)], [*SEARCHED, cited(seal(b"b"), "https://b.example")])
    ),
    *(
        case(
            "cache-ttl-order",
            f"{path}cache_control.ttl: a ttl='1h' cache_control block must not come after a "
            "ttl='5m' cache_control block. Note that blocks are processed in the following order: "
            "`tools`, `system`, `messages`.",
            tools=[direct_tool(**MARKER)],
            **body,
        )
        for path, body in [
            ("system.0.", {"system": [text("Be brief.", **HOUR)]}),
            ("messages.0.content.0.", {"messages": [user([text("Go.", **HOUR)])]}),
            ("", HOUR),
        ]
    ),
    case(
        "cache-ttl-order/automatic",
        "cache_control: the last block already has a cache_control with another ttl" + OURS,
        messages=[user([text("Go.", **HOUR)])],
        **MARKER,
    ),
    case(
        "cache-marker-nested",
        "messages.2.content.0.tool_result.content.0.cache_control: cache_control may not be "
        "specified within `tool_result.content`. Instead, place it directly on `tool_result`",
        messages=answered(text("Yes.", **MARKER), **MARKER),
    ),
]

ACCEPTED = {
    "an id used again in a later message": {"messages": [*answered(), *answered()[1:]]},
    "an empty turn, on a newer model": {"model": "claude-haiku-5-5", "messages": said()},
    "a turn of only thinking, on a newer model": {
        "model": "claude-opus-5",
        "messages": said(THOUGHT),
    },
    "thinking whose turn goes on in the next message": {
        "messages": [*said(THOUGHT)[:2], *said(text("So."))[1:]]
    },
    "a citation with its search result": {"messages": said(*SEARCHED, cited(seal(b"a")))},
    "an hour's marker before a shorter one": {"system": [text("Be brief.", **HOUR)], **MARKER},
    "one marker inside a result": {"messages": answered(text("Yes.", **MARKER))},
    "the browser's tabs": {"messages": browsed("list_tabs", tabs(True, False))},
}
