"""The file of accepted failures: an id on each line, and `#` comments."""

from dataclasses import replace
from pathlib import Path

from ptc_emulator.audit.options import Options
from ptc_emulator.audit.results import Report, Status


def read_known(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig").splitlines()
    return [entry for line in lines if (entry := line.partition("#")[0].strip())]


def accept_known(report: Report, options: Options) -> Report:
    """Excuse the listed failures, and name the entries that no longer fail."""
    results = [
        replace(each, status=Status.KNOWN)
        if each.status is Status.FAILED and each.is_among(options.known)
        else each
        for each in report.results
    ]

    def is_stale(entry: str) -> bool:
        statuses = {each.status for each in results if each.is_among([entry])}
        # The budget samples the same runs each time, but these options leave out others.
        is_partial = options.only or options.fail_fast or len(statuses) == 1
        return not (Status.KNOWN in statuses or (Status.NOT_RUN in statuses and is_partial))

    # A plain run that fails has not reached every place where an entry may apply.
    was_cut_short = report.results[0].status is Status.FAILED
    stale = [] if was_cut_short else list(filter(is_stale, options.known))
    return replace(report, results=results, stale=stale)
