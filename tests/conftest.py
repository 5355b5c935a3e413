import os

import pytest

# No test may reach a real model API, whatever the machine has configured.
for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
    del os.environ[name]


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides everything that tests need, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("PTC_TESTS_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skips are forbidden here: {report.longrepr[2]}"
    return report
