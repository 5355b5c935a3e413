"""What the tests of one pytest process share: a server, and the means of keeping them on it."""

from __future__ import annotations

import os
import shlex
import sys
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pytest

from ptc_emulator.testkit.control import NoAnswer, send
from ptc_emulator.testkit.emulator import ELSEWHERE, Emulator
from ptc_emulator.testkit.environment import addresses_in, redirection_to
from ptc_emulator.testkit.expectations import unexpected
from ptc_emulator.testkit.network_guard import NetworkGuard
from ptc_emulator.testkit.patches import Patches
from ptc_emulator.testkit.process import EmulatorError
from ptc_emulator.testkit.sdk_redirect import SdkRedirect, allow_foundry_resource, is_nearby

_SERVER_VARIABLES = ("PTC_EMULATOR_", "DOCKER_", "CONTAINER_", "PATH", "TMPDIR")


class Session:
    """A test is protected from before its first fixture is set up until its last is torn down."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._emulator: Emulator | None = None
        self._launched: tuple[Emulator, dict[str, str]] | None = None
        self._inherited: set[str] = set()
        self._changes: dict[str, str | None] = {}
        self._run_patches, self._test_patches = Patches(), Patches()
        self._guard: NetworkGuard | None = None
        self._was_reset = self._went_wrong = False
        config.add_cleanup(self.pytest_unconfigure)  # For a run that never gets as far.

    @property
    def emulator(self) -> Emulator:
        """The workspace of this process's tests. The first use waits for the server."""
        if self._emulator is None:
            url = self._url()
            self._emulator = SharedServer(url, self._scripts()) if url else self._started()
        return self._emulator

    def launch(self) -> None:
        """Start the server, unless there is one, without waiting for it."""
        if not (self._emulator or self._launched or self._url()):
            self._launched = self._new_server(), _server_variables()

    def note_addresses(self) -> None:
        """Remember where the environment sends the clients that have been built so far."""
        self._inherited |= addresses_in(os.environ)

    def redirect_whole_run(self) -> None:
        self.launch()
        if _sdk_is_installed():
            allow_foundry_resource(self._run_patches)
        try:
            self._run_patches.enter_context(self._redirected_environment())
        except EmulatorError as error:
            raise pytest.UsageError(str(error)) from None

    def protect(self) -> None:
        """Keep the current test away from production."""
        if self._guard:
            return
        self.launch()
        self.note_addresses()
        self._was_reset = self._went_wrong = False
        self._test_patches.callback(self._restore_variables, dict(os.environ))
        self._guard = NetworkGuard(self._test_patches, _remote_hosts(self._inherited))
        if _sdk_is_installed():
            SdkRedirect(self._test_patches, self._emulator_of_test, self._inherited)

    @contextmanager
    def serving_a_test(self) -> Iterator[Emulator]:
        self.protect()
        with _failing_the_test():
            emulator = self._emulator_of_test()
        with self._redirected_environment():
            yield emulator
        if self._config.getoption("ptc_accept_output"):
            with _failing_the_test():
                emulator.accept_output(*self._scripts())
        if not self._went_wrong:
            with _failing_the_test():
                emulator.check()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        outcome = yield
        if not self._guard or outcome.excinfo:
            return
        report: pytest.TestReport = outcome.get_result()
        if self._guard.blocked and not report.failed:  # Whatever made the request hid the error.
            report.outcome, report.longrepr = "failed", self._guard.blocked[0]
        self._guard.blocked.clear()
        self._went_wrong |= not report.passed  # A verdict on a test that stopped early is noise.
        if report.failed and self._was_reset:
            account = _account(self.emulator, hints=report.when != "teardown")
            report.sections.append(("ptc-emulator timeline", account))
        if report.when == "teardown":
            self._guard = None
            self._test_patches.close()
            if self._was_reset:
                with suppress(EmulatorError):  # The next test to need the server will say so.
                    self.emulator.reset()  # Tests without the fixture may reach it too.

    def pytest_unconfigure(self) -> None:
        self._test_patches.close()
        self._run_patches.close()
        for emulator in filter(None, [self._emulator, self._launched and self._launched[0]]):
            # The sandboxes are removed while pytest finishes. Python waits for this before it ends.
            threading.Thread(target=emulator.close).start()
        self._emulator = self._launched = None

    def _emulator_of_test(self) -> Emulator:
        if not self._was_reset:
            self.emulator.reset()
            self._was_reset = True
        return self.emulator

    @contextmanager
    def _redirected_environment(self) -> Iterator[None]:
        self.note_addresses()
        self._changes = redirection_to(self.emulator)
        earlier = {name: os.environ.get(name) for name in self._changes}
        _set_variables(self._changes)
        try:
            yield
        finally:
            _set_variables(earlier)

    def _restore_variables(self, before_test: dict[str, str]) -> None:
        """A `monkeypatch` that outlives the fixture puts back the values that we had set."""
        ours = [name for name, value in self._changes.items() if os.environ.get(name) == value]
        _set_variables({name: before_test.get(name) for name in ours})

    def _url(self) -> str:
        return str(os.environ.get("PTC_EMULATOR_URL") or self._config.getini("ptc_url"))

    def _scripts(self) -> list[Path]:
        settings_file = self._config.inipath
        folder = settings_file.parent if settings_file else self._config.invocation_params.dir
        return [folder / name for name in self._config.getini("ptc_scripts")]

    def _new_server(self) -> Emulator:
        arguments = ["--started-by=pytest", *_split(self._config.getini("ptc_options"))]
        emulator = Emulator(args=arguments, scripts=self._scripts(), single_workspace=True)
        capture: Any = self._config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else nullcontext():
            emulator.launch()  # Downloads report to where standard error points now.
        return emulator

    def _started(self) -> Emulator:
        """A conftest or a fixture may have prepared things since the server was launched."""
        if self._launched:
            (emulator, variables), self._launched = self._launched, None
            if variables == _server_variables():
                with suppress(EmulatorError):
                    return emulator.__enter__()
            emulator.close()
        return self._new_server().__enter__()


class SharedServer(Emulator):
    """Each process has a key of its own. `scripts` stand in for the server's `--scripts`."""

    def __init__(self, url: str, scripts: Sequence[Path]) -> None:
        required_key = os.environ.get("PTC_EMULATOR_CLIENT_KEY", "").strip()
        super().__init__(url, api_key=required_key)
        self._standing_scripts = scripts
        if "PYTEST_XDIST_WORKER" in os.environ and (required_key or self._needs_no_key()):
            raise EmulatorError(
                f"the server at {url} has one workspace, so xdist's workers would reset each "
                "other's tests. Start it without --single-workspace and --client-key."
            )

    def reset(self) -> None:
        super().reset()
        for path in self._standing_scripts:
            self.load(path, optional=True)

    def _needs_no_key(self) -> bool:
        """Which is so only with --single-workspace."""
        with suppress(EmulatorError, NoAnswer):
            return bool(send("GET", f"{self.url}/_emulator/verify", ""))
        return False


@contextmanager
def _failing_the_test() -> Iterator[None]:
    try:
        yield
    except (AssertionError, EmulatorError) as problem:
        raise pytest.fail.Exception(str(problem), pytrace=False) from None


def _split(options: str) -> list[str]:
    """As a shell would, except that on Windows a backslash is part of a path."""
    words = shlex.shlex(options, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def _sdk_is_installed() -> bool:
    try:
        import_module("anthropic")
    except ImportError:
        return False
    return True


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _server_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_SERVER_VARIABLES)}


def _remote_hosts(addresses: set[str]) -> set[str]:
    hosts = (urlsplit(address).hostname for address in addresses)
    return {host for host in hosts if host and not is_nearby(host)}


def _account(emulator: Emulator, *, hints: bool) -> str:
    """The conversation, and with `hints` what the verdict suggests as the failure's cause."""
    try:
        timeline, verdict = emulator.timeline(), emulator.verify()
    except EmulatorError as error:
        return str(error)
    if not verdict.requests:
        return "No request reached the emulator." + (f" {ELSEWHERE}" if hints else "")
    # Any failure leaves steps and faults over, and the timeline already shows each error.
    plain = {"unreached_steps", "fault_not_fired", "script_miss", "refused_request"}
    problems = unexpected(verdict, emulator.expected) if hints else []
    causes = [str(each) for each in problems if each.kind not in plain]
    return "\n\n".join([timeline, *causes])
