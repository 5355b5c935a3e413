"""A report as a file, in the format that its suffix names."""

from pathlib import Path

from ptc_emulator.audit.reports.data import as_json
from ptc_emulator.audit.reports.junit import as_junit
from ptc_emulator.audit.reports.page import as_page
from ptc_emulator.audit.results import Report

_FORMATS = {".json": as_json, ".xml": as_junit, ".html": as_page, ".htm": as_page}


def check_destination(path: Path) -> None:
    """Raises `ValueError` now, and not after the audit's minute of work."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} should end in .json, .xml (JUnit) or .html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"can't write {path}: {error.strerror}") from None


def write_report(report: Report, path: Path) -> None:
    path.write_text(_FORMATS[path.suffix.lower()](report), "utf-8", errors="replace")
