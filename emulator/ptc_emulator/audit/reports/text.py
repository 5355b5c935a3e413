"""The wording that the reports share."""

import re

from ptc_emulator.audit.results import Cause, Report, Result, Status
from ptc_emulator.journal.lines import printable

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NAMED_TESTS = 3


def safe(text: str) -> str:
    """An agent's output, unable to drive a terminal or to break XML."""
    return "\n".join(map(printable, _COLOUR.sub("", text).expandtabs(4).splitlines()))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def facts(result: Result) -> dict[str, str]:
    labelled = {
        "The API": result.api_did,
        "The agent": result.agent_did,
        "Fix": result.fix,
        "Evidence": result.evidence,
        "Repeat": result.repeat,
    }
    return {label: safe(text) for label, text in labelled.items() if text}


def details(result: Result) -> dict[str, str]:
    labelled = {"Timeline": result.timeline, "Output": result.output}
    return {label: safe(text) for label, text in labelled.items() if text.strip()}


def extent(cause: Cause) -> str:
    tests = list(dict.fromkeys(each.test for each in cause.results if each.test))
    more = f" and {len(tests) - _NAMED_TESTS} more" if len(tests) > _NAMED_TESTS else ""
    where = f", in {safe(', '.join(tests[:_NAMED_TESTS]))}{more}" if tests else ""
    return counted(len(cause.results), "run") + where


def verdict(report: Report) -> str:
    if bugs := sum(cause.example.status is Status.FAILED for cause in report.causes):
        return f"{counted(bugs, 'bug')} found."
    return "No new bugs found." if report.counts[Status.KNOWN] else "No bugs found."


def tally(report: Report) -> str:
    counts = report.counts
    runs = counted(counts.total() - counts[Status.NOT_RUN], "run")
    parts = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
    return f"{runs} in {report.seconds:.1f} s: {parts}."


def stale_entry(entry: str) -> str:
    return f"{safe(entry)} is listed as a known failure, and no longer fails. Remove it."
