"""What becomes of skipped tests: a few lines that sum them up, or in CI a failure."""

import os
from collections import Counter

import pytest

from tests.conformance.recordings import FOLDER


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides everything that tests need, so a skip there is a failure."""
    report = yield
    forbidden = report.skipped and os.environ.get("PTC_TESTS_FORBID_SKIPS")
    if forbidden and not _needs_recordings(report):
        report.outcome = "failed"
        report.longrepr = f"skips are forbidden here: {report.longrepr[2]}"
    return report


def _needs_recordings(report):
    """They belong to other projects, so nothing can install them."""
    return report.nodeid.startswith("tests/conformance/") and not FOLDER.exists()


def pytest_terminal_summary(terminalreporter):
    """One line for each reason. `-rs` lists the tests."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("skipped")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5}  {reason}")
