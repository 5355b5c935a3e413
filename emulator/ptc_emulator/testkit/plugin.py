"""The pytest plugin. Every test run loads it, so it imports and starts nothing until used.

For the same reason it keeps to what pytest 6.2 and pluggy 1.0 have.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ptc_emulator.testkit.emulator import Emulator
    from ptc_emulator.testkit.session import Session

NO_AUDIT = "no_ptc_audit"

_SESSION = "ptc_emulator_session"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--ptc-accept-output",
        action="store_true",
        help="Write new output into the `expect` of script files, where it has drifted.",
    )
    parser.addoption(
        "--ptc-trace",
        metavar="DIR",
        help="Write an HTML file there for each failed test, with all that the emulator saw.",
    )
    parser.addini(
        "ptc_early_env",
        "Start ptc-emulator and set ANTHROPIC_* before collection, for code that reads them early.",
        type="bool",
    )
    parser.addini("ptc_scripts", "Script files or folders for ptc-emulator.", type="args")
    parser.addini("ptc_options", "More options for `ptc-emulator serve`, as on its command line.")
    parser.addini("ptc_url", "A running ptc-emulator to use. PTC_EMULATOR_URL takes precedence.")
    add = parser.getgroup("ptc-emulator").addoption
    add("--ptc-audit", action="store_true", help="Rerun tests under each variation of the API.")
    add("--ptc-audit-only", action="append", metavar="ID", help="Only this run or variation.")
    add("--ptc-audit-report", metavar="FILE", help="Write .json, .xml (JUnit) or .html.")
    add("--ptc-audit-max-runs", type=int, metavar="N", help="The budget of reruns for each test.")
    add("--ptc-audit-timeout", type=float, metavar="SECONDS", help="The longest silence in one.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{NO_AUDIT}(*variations): leave the test, or these, out of --ptc-audit."
    )
    if not hasattr(config, "workerinput"):  # Under xdist, only the controller sums up.
        config.pluginmanager.register(RunSummary())
    if config.getoption("ptc_audit"):
        config.pluginmanager.import_plugin("ptc_emulator.audit.pytest_plugin")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("ptc_early_env"):
        session_of(early_config).redirect_whole_run()


def pytest_collection_finish(session: pytest.Session) -> None:
    if items := list(filter(uses_fixture, session.items)):
        session_of(session.config).note_tests(items)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """If pytest-socket limits this test, add the emulator's host to those that it allows."""
    options, marker = item.config.option, item.get_closest_marker("allow_hosts")
    hosts = marker.args[0] if marker else getattr(options, "allow_hosts", None)
    if (
        hasattr(options, "disable_socket")
        and (hosts or options.disable_socket)
        and uses_fixture(item)
    ):
        allowed = hosts.split(",") if isinstance(hosts, str) else list(hosts or ())
        emulator = session_of(item.config).host()
        item.add_marker(pytest.mark.allow_hosts([*allowed, emulator]), append=False)


@pytest.fixture(scope="session")
def _ptc_session(pytestconfig: pytest.Config) -> Session:
    return session_of(pytestconfig)


@pytest.fixture
def ptc(_ptc_session: Session) -> Iterator[Emulator]:
    """An empty emulator that the test's clients reach. Its verdict can fail the test."""
    with _ptc_session.serving_a_test() as emulator:
        yield emulator


def session_of(config: pytest.Config) -> Session:
    """The state that the tests of this process share."""
    session: Session | None = config.pluginmanager.get_plugin(_SESSION)
    if session is None:
        from ptc_emulator.testkit.session import Session

        config.pluginmanager.register(session := Session(config), _SESSION)
    return session


def uses_fixture(item: pytest.Item) -> bool:
    # Not by the name `ptc`, which a project may have given to a fixture of its own.
    return "_ptc_session" in getattr(item, "fixturenames", ())


class RunSummary:
    """Gathers what `Session` has put on the reports, from every xdist worker, for the run's end."""

    def __init__(self) -> None:
        self._tests_by_notice: dict[str, list[str]] = {}
        self._outputs: list[tuple[list[Path], list[Any]]] = []
        self._lines: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        for notice in getattr(report, "ptc_notices", ()):
            self._tests_by_notice.setdefault(notice, []).append(report.nodeid)
        if text := getattr(report, "ptc_outputs", None):
            paths, outputs = json.loads(text)
            self._outputs.append(([Path(path) for path in paths], outputs))
        if trace := getattr(report, "ptc_trace", None):
            self._lines.append(f"The trace of {report.nodeid} is {trace}")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Write accepted output once, when it is known whether the tests agree on it."""
        if self._outputs:
            from ptc_emulator.scripts.accepting import accept_outputs

            outcome = accept_outputs(*self._outputs)
            self._lines += [f"Accepted {len(outcome.accepted)} new output(s).", *outcome.refused]
            if outcome.refused and not session.exitstatus:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._tests_by_notice:
            terminalreporter.section("ptc-emulator notices", yellow=True)
        for notice, (first, *others) in self._tests_by_notice.items():
            terminalreporter.line(first + (f" and {len(others)} more" if others else ""))
            terminalreporter.line(f"  {notice}")
        if self._lines:
            terminalreporter.section("ptc-emulator")
            terminalreporter.line("\n".join(self._lines))
