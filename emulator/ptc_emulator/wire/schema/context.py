"""`context_management`, `compaction`, and the blocks that change tools in mid-conversation."""

from pydantic_core import CoreSchema
from pydantic_core import core_schema as core

from ptc_emulator.wire.schema.parts import (
    BOOLEAN,
    HIDDEN_LABELS,
    INTEGER,
    MAYBE_STRING,
    STRING,
    STRINGS,
    array,
    at_least,
    by_type,
    cacheable,
    nullable,
    one_of,
    record,
    shape,
    typed,
)
from ptc_emulator.wire.schema.tools import TOOL


def amount(unit: str, value: CoreSchema) -> CoreSchema:
    return shape({"type": one_of(unit), "value": value})


def either(scalar: CoreSchema, other: CoreSchema) -> CoreSchema:
    """A union whose errors are those of `other`."""
    arms = zip((scalar, other), HIDDEN_LABELS, strict=True)
    return core.union_schema(list(arms), mode="left_to_right")


POSITIVE = typed({"value": at_least(1)})
EDIT = by_type(
    clear_thinking_20251015=typed(
        keep=either(one_of("all"), by_type(all=typed(), thinking_turns=POSITIVE))
    ),
    clear_tool_uses_20250919=typed(
        trigger=by_type(input_tokens=POSITIVE, tool_uses=POSITIVE),
        keep=amount("tool_uses", at_least(0)),
        clear_at_least=nullable(amount("input_tokens", at_least(0))),
        exclude_tools=nullable(STRINGS),
        clear_tool_inputs=nullable(either(BOOLEAN, STRINGS)),
    ),
    compact_20260112=typed(
        trigger=nullable(amount("input_tokens", INTEGER)),
        pause_after_compaction=BOOLEAN,
        instructions=MAYBE_STRING,
    ),
)
CONTEXT_MANAGEMENT = nullable(record({}, {"edits": array(EDIT)}))
COMPACTION = nullable(
    record(
        {"type": one_of("summarize")},
        {"instructions": nullable(core.str_schema(strict=True, max_length=16_384))},
    )
)

REFERENCES = {
    "mcp_tool_reference": typed({"name": STRING, "server_name": STRING}),
    "mcp_toolset_reference": typed({"server_name": STRING}),
    "tool_reference": typed({"name": STRING}),
}
TOOL_CHANGES = {
    "tool_addition": cacheable(
        {"tool": by_type(**REFERENCES, tool_definition=typed({"definition": TOOL}))}
    ),
    "tool_removal": cacheable({"tool": by_type(**REFERENCES)}),
}
