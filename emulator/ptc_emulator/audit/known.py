"""The file of accepted failures: an id on each line, and `#` comments."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ptc_emulator.audit.results import Report, Status


def read_known(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig").splitlines()
    return [entry for line in lines if (entry := line.partition("#")[0].strip())]


def accept_known(report: Report, known: Collection[str]) -> Report:
    """Excuse the listed failures, and name the entries that no longer fail."""
    failures = [each for each in report.results if each.status is Status.FAILED]
    results = [
        replace(each, status=Status.KNOWN)
        if each.status is Status.FAILED and any(map(each.is_named, known))
        else each
        for each in report.results
    ]
    left_out = [each for each in report.results if each.status is Status.NOT_RUN]
    stale = [
        entry for entry in known if not any(each.is_named(entry) for each in failures + left_out)
    ]
    return replace(report, results=results, stale=stale)
