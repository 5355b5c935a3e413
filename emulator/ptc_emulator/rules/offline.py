"""The rules, applied to a saved request body with no server and so no state."""

from ptc_emulator.rules.admission import admit_count, admit_message, well_formed_message
from ptc_emulator.rules.catalog import RuleSet
from ptc_emulator.wire.headers import ApiHeaders

# A body does not say which betas came with it.
_NEED_BETAS = frozenset({"beta-required", "mcp-toolset", "thinking-budget"})
# A continuation leaves out the tools and the earlier messages, which these rules look at.
_NEED_THE_THREAD = frozenset(
    {
        "citation-orphaned",
        "container-without-code",
        "mcp-toolset",
        "messages-empty",
        "reference-unknown",
        "result-orphaned",
        "result-status",
        "server-result-orphaned",
        "system-misplaced",
        "tool-change-unknown",
        "tool-choice-unknown",
        "tool-choice-without-tools",
    }
)


def check_saved(
    raw: bytes, headers: ApiHeaders, allowed: frozenset[str], *, counting: bool
) -> list[str]:
    """Raises the `RuleError` that the API would send. Returns what could not be checked."""
    unchecked = []
    if not headers.betas:
        allowed |= _NEED_BETAS
        unchecked.append("which betas it needs, since no --beta was given")
    rules = RuleSet(allowed)
    if counting:
        admit_count(raw, headers, rules)
        return unchecked
    message = well_formed_message(raw, headers, rules)
    body = message.body
    if (body.get("thread") or {}).get("type") == "continue":
        for field in ("system", "tools"):
            if field in body:
                rules.refuse("thread-create-only", field=field)
        rules = RuleSet(allowed | _NEED_THE_THREAD)
        unchecked.append("how it fits its thread, which only the server holds")
    request = admit_message(message, headers, rules)
    if request.container_id:
        unchecked.append("whether its container has expired")
    if any(entry.block["type"] == "thinking" for entry in request.transcript.seen):
        unchecked.append("whether thinking that the real API signed was changed")
    return unchecked
