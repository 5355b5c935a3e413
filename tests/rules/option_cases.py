"""Options that a model lacks, or that don't go together."""

from tests.rules.cases import MARKER, OURS, case, text
from tests.rules.structured_cases import closed, output
from tests.support.agents import direct_tool

MANUAL = {"type": "enabled", "budget_tokens": 4096}
ADAPTIVE = {"thinking": {"type": "adaptive"}}
DISABLED = {"thinking": {"type": "disabled"}}
BETWEEN_TOOLS = {"thinking": {"type": "between_tools"}}
WHEN_THINKING = "when thinking is enabled or in adaptive mode. <more>"
FALLBACKS = ["server-side-fallback-2026-07-01"]


def effort(level):
    return {"output_config": {"effort": level}}


def task_budget(total):
    config = {"task_budget": {"type": "tokens", "total": total}}
    return {"output_config": config, "betas": ["task-budgets-2026-03-13"]}


CASES = [
    case(
        "sampling-with-thinking",
        f"`temperature` may only be set to 1 {WHEN_THINKING}",
        temperature=0,
        **ADAPTIVE,
    ),
    case(
        "sampling-with-thinking/top-k",
        f"`top_k` must be unset {WHEN_THINKING}",
        top_k=5,
        **ADAPTIVE,
    ),
    case(
        "sampling-with-thinking/top-p",
        f"`top_p` must be greater than or equal to 0.95 or unset {WHEN_THINKING}",
        top_p=0.9,
        **ADAPTIVE,
    ),
    case(
        "sampling-both",
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
        temperature=1,
        top_p=1,
    ),
    *(
        case(
            "model-lacks-sampling",
            f"`{field}` is deprecated for this model.",
            model="claude-opus-4-7",
            **{field: value},
        )
        for field, value in [("temperature", 0), ("top_k", 0), ("top_p", 1)]
    ),
    case(
        "thinking-budget",
        "`max_tokens` must be greater than `thinking.budget_tokens`. <more>",
        thinking=MANUAL,
    ),
    case(
        "model-lacks-thinking-off",
        '"thinking.type.between_tools" is not supported for this model.',
        **BETWEEN_TOOLS,
    ),
    case(
        "model-lacks-thinking-off/disabled",
        '"thinking.type.disabled" is not supported for this model. Use <more>',
        model="claude-fable-5",
        **DISABLED,
    ),
    case(
        "model-lacks-thinking-off/disabled-for-between-tools",
        'To turn thinking off on this model, send "thinking": {"type": "between_tools"} <more>',
        model="claude-sonnet-5-5",
        **DISABLED,
    ),
    case(
        "model-lacks-effort",
        "This model does not support the effort parameter.",
        model="claude-haiku-4-5",
        **effort("low"),
    ),
    case(
        "model-lacks-effort/level",
        "This model does not support effort level 'xhigh'. Supported levels: high, low, max, "
        "medium.",
        **effort("xhigh"),
    ),
    case(
        "model-lacks-effort/without-thinking",
        "output_config.effort 'max' is not supported when thinking is disabled <more>",
        model="claude-opus-5",
        **effort("max"),
        **DISABLED,
    ),
    case(
        "model-lacks-task-budget",
        "This model does not support user-configurable task budgets.",
        **task_budget(20_000),
    ),
    case(
        "task-budget-too-small",
        "output_config.task_budget.total: must be at least 20000" + OURS,
        model="claude-opus-5",
        **task_budget(19_999),
    ),
    case(
        "model-lacks-regions",
        "'claude-haiku-4-5-20251001' does not support inference_geo.",
        model="claude-haiku-4-5",
        inference_geo="us",
    ),
    case(
        "model-lacks-fast-mode",
        "'claude-opus-4-7' does not support the `speed` parameter. <more>",
        model="claude-opus-4-7",
        speed="fast",
    ),
    case(
        "model-lacks-fallbacks",
        "'claude-sonnet-5' does not support the `fallbacks` parameter.",
        model="claude-sonnet-5",
        fallbacks="default",
        betas=FALLBACKS,
    ),
    case(
        "fallbacks-repeated",
        "fallbacks: each model must differ <more>",
        model="claude-opus-5",
        fallbacks=[{"model": "claude-opus-5"}],
        betas=FALLBACKS,
    ),
    case(
        "max-tokens-too-high",
        "max_tokens: 64001 > 64000, which is the maximum allowed number of output tokens for "
        "claude-haiku-4-5-20251001",
        model="claude-haiku-4-5",
        max_tokens=64_001,
    ),
    case(
        "max-tokens-zero", "stream cannot be true when max_tokens is 0", max_tokens=0, stream=True
    ),
    case(
        "max-tokens-zero/option",
        "tool_choice: cannot be used when max_tokens is 0" + OURS,
        max_tokens=0,
        tools=[direct_tool()],
        tool_choice={"type": "any"},
    ),
    case(
        "max-tokens-zero/option",
        "output_config.format: cannot be used when max_tokens is 0" + OURS,
        max_tokens=0,
        **output(closed()),
    ),
    case(
        "stop-sequence-blank",
        "stop_sequences: each stop sequence must contain non-whitespace",
        stop_sequences=["END", "\n"],
    ),
    case(
        "user-id-email",
        "metadata.user_id: user_id appears to contain an email address. <more>",
        metadata={"user_id": "a@b.example"},
    ),
    case("text-empty/system", "system: text content blocks must be non-empty", system=[text("")]),
    case(
        "text-empty/cached",
        "system.0: cache_control cannot be set for empty text blocks",
        system=[text("", **MARKER)],
    ),
    case(
        "text-blank/system",
        "system: text content blocks must contain non-whitespace text",
        system="\n",
    ),
]

ACCEPTED = {
    "default sampling on a newer model": {"model": "claude-opus-5", "temperature": 1, "top_k": -1},
    "a high top_p with thinking": {"top_p": 0.95, **ADAPTIVE},
    "a budget that spans an interleaved turn": {
        "thinking": MANUAL,
        "betas": ["interleaved-thinking-2025-05-14"],
    },
    "thinking off at high effort": {"model": "claude-opus-5", **DISABLED, **effort("high")},
    "thinking between tools": {"model": "claude-sonnet-5-5", **BETWEEN_TOOLS},
    "the most output tokens": {"max_tokens": 128_000},
    "an empty system prompt": {"system": ""},
    "anything on a model that is newer than the table": {
        "model": "claude-opus-9",
        "max_tokens": 500_000,
        "temperature": 0,
        "top_p": 0.5,
        "speed": "fast",
        **DISABLED,
        **effort("max"),
    },
}
