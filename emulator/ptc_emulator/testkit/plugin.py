"""The pytest plugin. Every test run loads it, so it imports and starts nothing until used."""

import shlex
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ptc_emulator.testkit.emulator import Emulator

_SERVER = pytest.StashKey["Emulator"]()
_WENT_WRONG = pytest.StashKey[bool]()  # Only on tests that use the fixture.


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "ptc_early_env",
        "Start ptc-emulator and set ANTHROPIC_* before collection, for clients built at import.",
        type="bool",
    )
    parser.addini("ptc_scripts", "Script files or folders for ptc-emulator.", type="paths")
    parser.addini("ptc_options", "More options for `ptc-emulator serve`, as on its command line.")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("ptc_early_env"):
        from ptc_emulator.testkit.process import EmulatorError

        environment = pytest.MonkeyPatch()
        early_config.add_cleanup(environment.undo)
        try:
            _point_at(_server(early_config), environment)
        except EmulatorError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.fixture
def ptc(request: pytest.FixtureRequest) -> Iterator["Emulator"]:
    """An empty emulator that `ANTHROPIC_BASE_URL` points at. Its verdict can fail the test."""
    from ptc_emulator.testkit.process import EmulatorError

    try:
        server = _server(request.config)
        server.reset()
    except EmulatorError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    request.node.stash[_WENT_WRONG] = False
    # Not the `monkeypatch` fixture, whose `undo` would send the agent back to the real API.
    with pytest.MonkeyPatch.context() as environment:
        _point_at(server, environment)
        yield server
    if not request.node.stash[_WENT_WRONG]:
        try:
            server.check()
        except (AssertionError, EmulatorError) as problems:
            raise pytest.fail.Exception(str(problems), pytrace=False) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not report.passed and _WENT_WRONG in item.stash:
        item.stash[_WENT_WRONG] = True  # A verdict on a test that stopped early would be noise.
        if report.failed:
            account = _account(item.config.stash[_SERVER], hints=report.when != "teardown")
            report.sections.append(("ptc-emulator timeline", account))
    return report


def _server(config: pytest.Config) -> "Emulator":
    if _SERVER not in config.stash:
        from ptc_emulator.testkit.emulator import Emulator

        arguments = shlex.split(config.getini("ptc_options"))
        server = Emulator(
            args=arguments, scripts=config.getini("ptc_scripts"), single_workspace=True
        )
        config.stash[_SERVER] = server.__enter__()
        config.add_cleanup(server.close)
    return config.stash[_SERVER]


def _point_at(server: "Emulator", environment: pytest.MonkeyPatch) -> None:
    from ptc_emulator.testkit.environment import redirection_to

    for name, value in redirection_to(server).items():
        if value is None:
            environment.delenv(name, raising=False)
        else:
            environment.setenv(name, value)


def _account(server: "Emulator", *, hints: bool) -> str:
    """The conversation, and with `hints` what the verdict suggests as the failure's cause."""
    from ptc_emulator.testkit.emulator import ELSEWHERE
    from ptc_emulator.testkit.process import EmulatorError

    try:
        timeline, verdict = server.timeline(), server.verify()
    except EmulatorError as error:
        return str(error)
    if not verdict.requests:
        return "No request reached the emulator." + (f" {ELSEWHERE}" if hints else "")
    # Any failure leaves steps over, and the timeline already shows a miss.
    plain = {"unreached_steps", "script_miss", *server.expected}
    causes = [str(each) for each in verdict.problems if hints and each.kind not in plain]
    return "\n\n".join([timeline, *causes])
