"""Requests that break the rules about context, compaction, system messages and tool changes."""

from tests.rules.cases import CALL, MARKER, OURS, SEARCH, SEARCH_CALL, case, text
from tests.support.agents import assistant, direct_tool, message_of, post, result, user
from tests.support.context import (
    CLEARING,
    INLINE_TOOLS,
    NEW_MODEL,
    ON_DEMAND,
    SUMMARIZE,
    THRESHOLD,
    addition,
    compacting,
    definition,
    edits,
    removal,
    system,
)

ANYWHERE = "; the directive-only form (content: [] with output_config) is accepted at any position"
CLEAR_AT = "mid-conversation-system-clear-at-2026-08-21"
EFFORT = "mid-conversation-output-config-2026-07-01"
SCOPED = " a turn-scoped system message"
CLEAR_THINKING = {"type": "clear_thinking_20251015"}
CLEAR_RESULTS = {"type": "clear_tool_uses_20250919"}
SUMMARY = {"type": "compaction", "content": "We spoke."}
NO_PAGES = {"type": "web_search_tool_result", "tool_use_id": SEARCH_CALL["id"], "content": []}
TAG = "{}: Input tag '{}' found using 'type' does not match any of the expected tag<more>"


def with_signed(history, betas=(ON_DEMAND,), **body):
    """Sends the history that a function makes of a signed block."""

    def send(emulator):
        [block] = message_of(post(emulator, betas=[ON_DEMAND], compaction=SUMMARIZE))["content"]
        return post(emulator, betas=betas, messages=history(block), **body)

    return send


def opening_with(block):
    return [assistant([block]), user("Go on.")]


def changed(**fields):
    return with_signed(lambda block: opening_with(block | fields))


def after_user(rule, message, *messages, betas=(INLINE_TOOLS, CLEAR_AT, EFFORT), **body):
    body = {"model": NEW_MODEL, "messages": [user("Go."), *messages], **body}
    return case(rule, message, betas=betas, **body)


def on_demand(rule, message, **body):
    return case(rule, message, betas=[ON_DEMAND, CLEARING], compaction=SUMMARIZE, **body)


WINDOW = [
    case(
        "prompt-too-long",
        f"prompt is too long: <more> tokens > {window} maximum",
        lambda emulator, model=model, words=window: post(
            emulator, model=model, messages=[user("tide " * words)]
        ),
    )
    for model, window in [("claude-haiku-4-5", 200_000), ("claude-sonnet-4-6", 1_000_000)]
]

EDITS = [
    case("beta-required", "context_management: Extra inputs are not permitted", **edits()),
    case(
        "beta-required/compaction-edit",
        TAG.format("context_management.edits.0", "compact_20260112"),
        **compacting() | {"betas": [CLEARING]},
    ),
    case(
        "field-invalid",
        TAG.format("context_management.edits.0", "clear_all"),
        betas=[CLEARING],
        **edits({"type": "clear_all"}),
    ),
    case(
        "field-invalid",
        "context_management.edits.0.clear_thinking_20251015.keep<more>",
        betas=[CLEARING],
        **edits(CLEAR_THINKING | {"keep": {"type": "thinking_turns", "value": 0}}),
    ),
    case(
        "clear-thinking",
        "`clear_thinking_20251015` strategy requires `thinking` to be enabled or adaptive",
        betas=[CLEARING],
        **edits(CLEAR_THINKING),
    ),
    case(
        "clear-thinking/order",
        "context_management: `clear_thinking_20251015` must be the first strategy in "
        "`context_management.edits` when provided",
        betas=[CLEARING],
        thinking={"type": "adaptive"},
        **edits(CLEAR_RESULTS, CLEAR_THINKING),
    ),
    case(
        "compaction-trigger",
        "context_management.edits.0.compact_20260112: trigger.value must be at least 50000",
        **compacting(2000),
    ),
    case(
        "model-lacks-compaction",
        "'claude-haiku-4-5-20251001' does not support the 'compact_20260112' context management "
        "strategy.",
        model="claude-haiku-4-5",
        **compacting(),
    ),
]

SUMMARIES = [
    case(
        "beta-required/type",
        TAG.format("messages.0.content.0", "compaction"),
        messages=opening_with(SUMMARY),
    ),
    case(
        "compaction-block",
        "`compaction` blocks require a `compact_20260112` strategy in `context_management.edits`.",
        betas=[THRESHOLD],
        messages=opening_with(SUMMARY),
    ),
    case(
        "compaction-block/unsigned",
        "messages.0.content.0: a `compaction` block with `content` requires its `signature`",
        changed(signature=None),
    ),
    case(
        "compaction-block/empty",
        f"messages.0.content.0: the `content` of a `compaction` block cannot be empty{OURS}",
        messages=opening_with(SUMMARY | {"content": ""}),
        **compacting(),
    ),
    case(
        "beta-required/compaction",
        "compaction: this parameter requires anthropic-beta: compact-2026-09-04",
        compaction=SUMMARIZE,
    ),
    case(
        "beta-required/compaction",
        "messages.0.content.0.signature: this parameter requires <more>",
        with_signed(opening_with, betas=[THRESHOLD]),
    ),
    on_demand("model-lacks-compaction/on-demand", "<more>", model="claude-haiku-4-5"),
    *(
        on_demand(
            "compaction-conflict", f"`compaction` cannot be combined with `{field}`{OURS}", **body
        )
        for field, body in {
            "context_management": edits(),
            "stop_sequences": {"stop_sequences": ["END"]},
            "tool_choice": {"tools": [direct_tool()], "tool_choice": {"type": "any"}},
            "output_config.format": {
                "output_config": {"format": {"type": "json_schema", "schema": {"type": "string"}}}
            },
        }.items()
    ),
    case(
        "compaction-conflict/signed",
        "<more>",
        with_signed(opening_with, **compacting() | {"betas": [ON_DEMAND, THRESHOLD]}),
    ),
    on_demand("compaction-empty", "<more>", messages=[]),
    on_demand("compaction-unfinished-turn", "<more>", messages=[user("Go."), assistant([CALL])]),
    on_demand(
        "compaction-unfinished-turn",
        "<more>",
        tools=[SEARCH],
        messages=[user("Go."), assistant([SEARCH_CALL])],
    ),
    case(
        "compaction-misplaced",
        "messages.1.content.0: <more>",
        with_signed(lambda block: [user("Go."), *opening_with(block)]),
    ),
    case("compaction-ambiguous", "<more>", with_signed(lambda block: opening_with(block) * 2)),
    case("compaction-altered", "<more>", changed(signature="c2lnbmVk")),
    case("compaction-altered/content", "<more>", changed(content="We never spoke.")),
    case(
        "compaction-altered/tool-changes",
        "<more>",
        changed(tool_changes=[definition(direct_tool())]),
    ),
]

SYSTEM_MESSAGES = [
    case(
        "system-misplaced/first",
        f"messages.0: use the top-level 'system' parameter for the initial system prompt{ANYWHERE}",
        messages=[system("Be brief."), user("Go.")],
    ),
    after_user(
        "system-misplaced",
        f"messages.2: role 'system' must precede an 'assistant' message or end the array{ANYWHERE}",
        system("Be brief."),
        system("Be kind."),
        user("Well?"),
    ),
    after_user(
        "system-misplaced/after",
        "messages.2: role 'system' must follow a 'user' message or an 'assistant' message ending "
        f"in a server tool result{ANYWHERE}",
        assistant([CALL]),
        system("Be brief."),
        user([result(CALL)]),
    ),
    after_user(
        "system-misplaced/paused",
        "messages.2: <more>",
        assistant([SEARCH_CALL, NO_PAGES]),
        system([definition(direct_tool())]),
        tools=[SEARCH],
    ),
    after_user(
        "system-content",
        "messages.1: role 'system' supports text, tool_addition, and tool_removal blocks only",
        system([CALL]),
    ),
    after_user(
        "system-content/empty",
        "messages.1: system content must contain at least one block",
        system([]),
    ),
    after_user(
        "system-content/blank",
        "messages.1: system text blocks must contain non-whitespace text",
        system(" "),
    ),
    after_user(
        "system-turn-scoped",
        f"messages.1:{SCOPED} supports text blocks only (clear_at: 'next_user_message')",
        system([definition(direct_tool())], clear_at="next_user_message"),
    ),
    after_user(
        "system-turn-scoped/field",
        f"messages.1.content.0: cache_control is not permitted on{SCOPED} <more>",
        system([text("Be brief.", **MARKER)], clear_at="next_user_message"),
    ),
    after_user(
        "beta-required",
        "messages.1.clear_at: Extra inputs are not permitted",
        system("Be brief.", clear_at="never"),
        betas=(),
    ),
    after_user(
        "beta-required",
        "messages.1.output_config: Extra inputs are not permitted",
        system([], output_config={"effort": "low"}),
        betas=(),
    ),
    *(
        after_user(
            "model-lacks-system-messages",
            "role 'system' is not supported on this model",
            system("Be brief."),
            model=model,
        )
        for model in ("claude-opus-4-7", "claude-sonnet-5")
    ),
]

TOOL_CHANGES = [
    after_user(
        "beta-required/type",
        TAG.format("messages.1.content.0", "tool_removal"),
        system([removal("ask")]),
        tools=[direct_tool()],
        betas=(),
    ),
    after_user(
        "beta-required/type",
        TAG.format("messages.1.content.0.tool_addition.tool", "tool_definition"),
        system([definition(direct_tool())]),
        betas=["mid-conversation-tool-changes-2026-07-01"],
    ),
    after_user(
        "tool-change-unknown",
        "messages.1.content.1: tool_addition/tool_removal references unknown tool 'ask'",
        system([text("Now ask."), addition("ask")]),
    ),
    after_user(
        "tool-name-conflict",
        "messages.1.content.0: <more>",
        system([definition(direct_tool("web_search"))]),
        tools=[SEARCH],
    ),
    case(
        "tool-changes-too-large",
        "<more>",
        lambda emulator: post(
            emulator,
            model=NEW_MODEL,
            betas=[INLINE_TOOLS],
            messages=[user("Go."), system([definition(direct_tool(description=" " * (5 << 20)))])],
        ),
    ),
]

CASES = [*WINDOW, *EDITS, *SUMMARIES, *SYSTEM_MESSAGES, *TOOL_CHANGES]
