"""The report for a terminal."""

import shutil
from collections.abc import Iterator
from textwrap import fill, indent

from click import style

from ptc_emulator.audit.reports.text import (
    details,
    extent,
    facts,
    safe,
    stale_entry,
    tally,
    verdict,
)
from ptc_emulator.audit.results import Cause, Report, Result, Status

_COLOURS = {
    Status.FAILED: "red",
    Status.WARNING: "yellow",
    Status.KNOWN: "yellow",
    Status.PASSED: "green",
}
_MARGIN = 17
_WIDEST = 120


def terminal_width() -> int:
    return min(shutil.get_terminal_size((100, 24)).columns, _WIDEST)


def scorecard(
    report: Report, width: int = 100, *, in_full: bool = False, partial: bool = False
) -> str:
    """Coloured text. `in_full` adds timelines. `partial` omits the variations that were not run."""
    paragraphs = [describe(cause, width, in_full=in_full) for cause in report.causes]
    unrun = [] if partial else [Status.NOT_RUN, Status.NEVER_EXERCISED]
    paragraphs.append("\n".join(_variations(report, [Status.PASSED, *unrun], width)))
    paragraphs += [fill(safe(note), width) for note in report.notes]
    paragraphs += [style(stale_entry(entry), fg="red") for entry in report.stale]
    headline = style(verdict(report), fg="green" if report.ok else "red", bold=True)
    return "\n\n".join([*filter(None, paragraphs), f"{headline} {tally(report)}"])


def describe(cause: Cause, width: int = 100, *, in_full: bool = False) -> str:
    example = cause.example
    status = style(example.status.upper(), fg=_COLOURS[example.status], bold=True)
    names = style(", ".join(cause.variations), bold=True)
    heading = f"{status} {names} {style(f'({extent(cause)})', dim=True)}"
    return f"{heading}\n{account(example, width, in_full=in_full)}"


def account(result: Result, width: int = 100, *, in_full: bool) -> str:
    lines = []
    for label, text in facts(result).items():
        # A command that is wrapped can't be pasted.
        body = style(text, fg="cyan") if label == "Repeat" else _wrapped(text, width, 13)
        lines.append(f"  {style(f'{label:10}', dim=True)} {body}")
    for label, text in details(result).items() if in_full else ():
        lines += [f"  {style(label, dim=True)}", indent(text, "    ")]
    return "\n".join(lines)


def _variations(report: Report, listed: list[Status], width: int) -> Iterator[str]:
    statuses = report.statuses
    for status in listed:
        if names := [name for name in statuses if statuses[name] is status]:
            label = style(f"{status.capitalize():{_MARGIN}}", fg=_COLOURS.get(status), bold=True)
            yield label + _wrapped(", ".join(names), width, _MARGIN)


def _wrapped(text: str, width: int, margin: int) -> str:
    wrapped = fill(text, max(width - margin, 30), break_on_hyphens=False, break_long_words=False)
    return indent(wrapped, " " * margin).lstrip()
