"""Rules about `messages`, applied to what the transcript found in its one pass."""

from collections.abc import Iterator

from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.transcript import Flaw, Transcript
from ptc_emulator.rules.blocks import block_violations
from ptc_emulator.rules.catalog import Violation
from ptc_emulator.rules.thinking import thinking_violations
from ptc_emulator.wire.headers import NEW_VERSION

_ONLY_IN_THE_NEW_VERSION = ("assistant-document", "user-citations")
_UNFINISHED_TURNS = ("assistant-content-empty", "thinking-last/earlier")


def transcript_violations(transcript: Transcript) -> Iterator[Violation]:
    """The rules that the messages break under some model or API version."""
    for finding in transcript.findings:
        if isinstance(finding, Flaw):
            yield Violation(finding.kind, **finding.details)
        else:
            yield from block_violations(*finding)


def history_violations(request: Request, found: list[Violation]) -> Iterator[Violation]:
    """Those of `found` that apply to this request, and how its messages fit its other parts."""
    transcript, toolbox = request.transcript, request.toolbox
    if not request.body["messages"] and not transcript.open_calls:
        yield Violation("messages-empty")
    yield from (violation for violation in found if _applies(violation, request))
    for _, result in transcript.answers:
        if result.get("status") == "running" and "wait" not in toolbox.by_name:
            path = f"messages.{max(len(request.body['messages']) - 1, 0)}"
            reason = "`running` needs the wait tool"
            yield Violation("result-status/running", path=path, reason=reason)
    yield from thinking_violations(request)
    servers = tuple(f"{entry['mcp_server_name']}_" for entry in toolbox.mcp_toolsets)
    # A tool that was found may since have been removed.
    for name in () if transcript.tool_changes else transcript.found_tools:
        if not (name.startswith(servers) or toolbox.named(name)):
            yield Violation("reference-unknown", name=name)


def _applies(violation: Violation, request: Request) -> bool:
    if violation.name in _ONLY_IN_THE_NEW_VERSION:
        return request.headers.version == NEW_VERSION
    return not (violation.name in _UNFINISHED_TURNS and request.model.unfinished_turns)
