"""The parts of requests that manage their context."""

NEW_MODEL = "claude-opus-4-8"  # The oldest that takes system messages.
CLEARING = "context-management-2025-06-27"
THRESHOLD = "compact-2026-01-12"
ON_DEMAND = "compact-2026-09-04"
INLINE_TOOLS = "inline-tools-2026-09-15"
SUMMARIZE = {"type": "summarize"}
PAST_TRIGGER = "tide " * 60_000


def edits(*each):
    return {"context_management": {"edits": list(each)}}


def compacting(trigger=50_000, **options):
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": trigger}}
    return {"betas": [THRESHOLD], **edits(edit | options)}


def system(content, **fields):
    return {"role": "system", "content": content, **fields}


def addition(name):
    return {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}}


def removal(name):
    return addition(name) | {"type": "tool_removal"}


def definition(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
