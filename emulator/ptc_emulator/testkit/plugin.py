"""The pytest plugin. Every test run loads it, so it imports and starts nothing until used.

For the same reason it keeps to what pytest 6.2 and pluggy 1.0 have.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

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
    if config.getoption("ptc_audit"):
        config.pluginmanager.import_plugin("ptc_emulator.audit.pytest_plugin")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("ptc_early_env"):
        session_of(early_config).redirect_whole_run()


def pytest_collection_finish(session: pytest.Session) -> None:
    if any(map(uses_fixture, session.items)):
        session_of(session.config).note_addresses()


def pytest_runtest_setup(item: pytest.Item) -> None:
    if uses_fixture(item):  # Now, since other fixtures may be set up before ours.
        session_of(item.config).protect()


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
