"""`pytest --ptc-audit`: reruns each test that uses `ptc`, and lets its assertions judge."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pytest
from _pytest.reports import TestReport
from _pytest.runner import CallInfo, runtestprotocol
from click import unstyle

from ptc_emulator.audit.command import quoted
from ptc_emulator.audit.engine import Audit
from ptc_emulator.audit.options import MAX_RUNS, Options, check_ids
from ptc_emulator.audit.reports import check_destination, write_report
from ptc_emulator.audit.reports.scorecard import describe, scorecard, terminal_width
from ptc_emulator.audit.results import Report, Result, Status
from ptc_emulator.audit.runs import Change, Ending, Run, arrange, observe
from ptc_emulator.audit.watchdog import Limits, watching_this_thread
from ptc_emulator.testkit.plugin import NO_AUDIT, session_of, uses_fixture
from ptc_emulator.testkit.process import EmulatorError

_Wrapper = Generator[None, Any, None]


def pytest_configure(config: pytest.Config) -> None:
    destination = config.getoption("ptc_audit_report")
    options = Options(
        only=config.getoption("ptc_audit_only") or (),
        max_runs=config.getoption("ptc_audit_max_runs") or MAX_RUNS,
        timeout=config.getoption("ptc_audit_timeout"),
    )
    path = Path(destination).absolute() if destination else None
    try:
        check_ids(options.only)
        if path:
            check_destination(path)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(Reruns(options))
    if not hasattr(config, "workerinput"):  # Under xdist, only the controller sums up.
        config.pluginmanager.register(Summary(config, path))


class Reruns:
    def __init__(self, options: Options) -> None:
        self._options = options

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in items:
            try:
                check_ids(_opted_out(item))
            except ValueError as error:
                raise pytest.UsageError(f"{item.nodeid}: {error}") from None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Any:
        if not uses_fixture(item) or any(not mark.args for mark in item.iter_markers(NO_AUDIT)):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with _registered(RerunTest(item)) as test:
            reports, first = test.run_as_usual()
            if first.requests and all(report.passed for report in reports):
                self._audit(test, first, reports[1])
        reports[-1] = _tear_down_wider_fixtures(item, nextitem) or reports[-1]
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def _audit(self, test: RerunTest, first: Run, call_report: TestReport) -> None:
        item = test.item
        # pytest-timeout's limit is meant for one run, and the watchdog takes over.
        if cancel_timer := getattr(item.config.hook, "pytest_timeout_cancel_timer", None):
            cancel_timer(item=item)
        options = replace(self._options, skip=_opted_out(item))
        with pytest.MonkeyPatch.context() as patches:
            # After a dropped connection the SDK would sleep for longer than many tests take.
            if sdk := sys.modules.get("anthropic._base_client"):
                patches.setattr(sdk, "INITIAL_RETRY_DELAY", 0.001, raising=False)
            report = Audit(test, first, options).run(item.nodeid)
        # An attribute of plain text, so that xdist carries it to the controller.
        call_report.ptc_audit = json.dumps(asdict(report))  # type: ignore[attr-defined]
        if not report.ok:
            failures = [each for each in report.causes if each.example.status is Status.FAILED]
            names = ", ".join(name for cause in failures for name in cause.variations)
            accounts = [unstyle(describe(cause, in_full=True)) for cause in failures]
            call_report.outcome = "failed"
            call_report.longrepr = "\n\n".join([f"The audit failed it under {names}.", *accounts])


class RerunTest:
    """One test as an agent. It is a plugin for as long as the test is being audited."""

    is_test = True

    def __init__(self, item: pytest.Item) -> None:
        self.item = item
        self._change: Change | None = None
        self._limits: Limits | None = None  # None during the run that pytest reports.
        self._ending = Ending()
        self._run: Run | None = None  # None until `ptc` is set up.
        self._began = 0.0

    def run_as_usual(self) -> tuple[list[TestReport], Run]:
        return self._run_protocol(), self._run or Run(self._ending)

    def run(self, change: Change | None, limits: Limits) -> Run:
        self._change, self._limits = change, limits
        self.item._report_sections = []
        if vars(self.item).pop("_instance", None):  # A method gets a new `self`.
            vars(self.item).pop("_obj", None)
        self._run_protocol()
        return self._run or Run(self._ending)

    def command_for(self, run_id: str) -> str:
        test = os.path.relpath(self.item.path) + "".join(self.item.nodeid.partition("::")[1:])
        return quoted(["pytest", "--ptc-audit", f"--ptc-audit-only={run_id}", test])

    def _run_protocol(self) -> list[TestReport]:
        self._ending, self._run, self._began = Ending(), None, time.monotonic()
        # With its parent as the next item, only the test's own fixtures are torn down.
        return runtestprotocol(self.item, log=False, nextitem=self.item.parent)  # type: ignore[arg-type]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> _Wrapper:
        outcome = yield
        if "_ptc_session" in fixturedef.argnames and not outcome.excinfo:
            self._run = Run(self._ending)
            arrange(outcome.get_result(), self._change, made_up=False)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> _Wrapper:
        if self._limits is None:
            yield
            return
        emulator = session_of(self.item.config).emulator
        with watching_this_thread(emulator, self._limits) as watchdog:
            yield
        self._ending = replace(self._ending, overrun=self._ending.overrun or watchdog.overrun)

    pytest_runtest_setup = pytest_runtest_call  # A fixture may be what runs the agent.

    def pytest_runtest_makereport(self, call: CallInfo[None]) -> TestReport | None:
        failure = call.excinfo
        if failure and not (self._ending.status or failure.errisinstance(pytest.skip.Exception)):
            asserted = failure.errisinstance((AssertionError, pytest.fail.Exception))
            self._ending = replace(
                self._ending, status=1, stderr=failure.exconly(tryshort=True), asserted=asserted
            )
        if call.when == "teardown" and self._run:
            self._observe()
        if not (failure and self._limits) or call.when == "collect":
            return None
        # Formatting a traceback takes longer than a test, and --pdb must not stop at this one.
        reason = (self.item.location[0], 0, "varied by the audit")
        return TestReport(
            self.item.nodeid, self.item.location, {}, "skipped", reason, call.when, wasxfail=""
        )

    def _observe(self) -> None:
        ending = replace(self._ending, seconds=time.monotonic() - self._began)
        try:
            self._run = observe(session_of(self.item.config).emulator, ending, is_test=True)
        except EmulatorError:  # The test has failed for it already.
            self._run = None


class Summary:
    def __init__(self, config: pytest.Config, destination: Path | None) -> None:
        self._subject = quoted(["pytest", *map(str, config.invocation_params.args)])
        self._destination = destination
        self._began = time.monotonic()
        self._results: list[Result] = []
        self._notes: list[str] = []

    def pytest_runtest_logreport(self, report: TestReport) -> None:
        if text := getattr(report, "ptc_audit", None):
            audit = json.loads(text)
            self._notes += [f"{report.nodeid}: {note}" for note in audit["notes"]]
            self._results += [
                Result(**each | {"status": Status(each["status"]), "test": report.nodeid})
                for each in audit["results"]
            ]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("ptc-emulator audit")
        if not self._results:
            terminalreporter.line("Nothing was audited: no passing test made a request to `ptc`.")
            return
        text = scorecard(self._report(), terminal_width())
        terminalreporter.line(text if terminalreporter.hasmarkup else unstyle(text))

    def pytest_sessionfinish(self) -> None:
        if self._destination:
            write_report(self._report(), self._destination)

    def _report(self) -> Report:
        return Report(self._subject, self._results, time.monotonic() - self._began, self._notes)


def _opted_out(item: pytest.Item) -> list[str]:
    return [str(name) for mark in item.iter_markers(NO_AUDIT) for name in mark.args]


@contextmanager
def _registered(test: RerunTest) -> Iterator[RerunTest]:
    plugins = test.item.config.pluginmanager
    plugins.register(test)
    try:
        yield test
    finally:
        plugins.unregister(test)


def _tear_down_wider_fixtures(item: pytest.Item, nextitem: pytest.Item | None) -> TestReport | None:
    """Ends those that the next test doesn't share. Returns a report only if that fails."""
    capture = item.config.pluginmanager.getplugin("capturemanager")
    with capture.item_capture("teardown", item) if capture else nullcontext():
        call = CallInfo.from_call(
            lambda: item.session._setupstate.teardown_exact(nextitem),
            "teardown",
            reraise=(pytest.exit.Exception, KeyboardInterrupt),
        )
    return TestReport.from_item_and_call(item, call) if call.excinfo else None
