"""The pytest plugin. Every test run loads it, so it imports and starts nothing until used."""

import shlex
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ptc_emulator.testkit.emulator import Emulator

_SERVER = pytest.StashKey["Emulator"]()
_USES_SERVER = pytest.StashKey[bool]()
_WENT_WRONG = pytest.StashKey[bool]()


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
def ptc(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator["Emulator"]:
    """An empty emulator that `ANTHROPIC_BASE_URL` points at. Its verdict can fail the test."""
    server = _server(request.config)
    server.reset()
    _point_at(server, monkeypatch)
    request.node.stash[_USES_SERVER] = True
    yield server
    if not request.node.stash.get(_WENT_WRONG, False):
        try:
            server.check()
        except AssertionError as problems:
            raise pytest.fail.Exception(str(problems), pytrace=False) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if not report.passed and item.stash.get(_USES_SERVER, False):
        item.stash[_WENT_WRONG] = True  # A verdict on a test that stopped early would be noise.
        if report.failed:
            report.sections.append(("ptc-emulator timeline", _timeline(item.config.stash[_SERVER])))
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
    environment.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    for name, value in server.env.items():
        environment.setenv(name, value)


def _timeline(server: "Emulator") -> str:
    from ptc_emulator.testkit.process import EmulatorError

    try:
        return server.timeline() or "No request reached the emulator."
    except EmulatorError as error:
        return str(error)
