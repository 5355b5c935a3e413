"""Rules about `messages`, applied to what the transcript found in its one pass."""

from collections.abc import Iterator

from ptc_emulator.conversation.transcript import Flaw, Transcript
from ptc_emulator.rules.blocks import block_violations
from ptc_emulator.rules.catalog import Violation


def transcript_violations(transcript: Transcript) -> Iterator[Violation]:
    """The rules that the messages break, whatever else the request holds."""
    for finding in transcript.findings:
        if isinstance(finding, Flaw):
            yield Violation(finding.kind, **finding.details)
            continue
        entry, call, message = finding
        for rule_id, values in block_violations(entry.role, entry.block, call, message):
            yield Violation(rule_id, path=entry.path, **values)
