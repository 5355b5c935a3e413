"""What becomes of skipped tests: a few lines that sum them up, or in CI a failure."""

import os
from collections import Counter

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides everything that tests need, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("PTC_TESTS_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skips are forbidden here: {report.longrepr[2]}"
    return report


def pytest_terminal_summary(terminalreporter):
    """One line for each reason. `-rs` lists the tests."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    if reasons:
        terminalreporter.section("skipped")
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5}  {reason}")
