import os
import signal
import sys

import pytest
from hypothesis import settings

from ptc_emulator import Emulator
from tests.support import sandboxes

pytest_plugins = [f"tests.support.{name}" for name in ("engine", "skips", "upstream")]

# No test may reach a real model API, whatever the machine has configured.
for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
    del os.environ[name]

# Tests start hundreds of Pythons, each of which would compile all that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Under `nohup` or `&` these are ignored, and so they would be by the children that tests signal.
for name in {"SIGINT", "SIGHUP"} & vars(signal).keys():
    if signal.getsignal(signal.Signals[name]) is signal.SIG_IGN:
        signal.signal(signal.Signals[name], lambda *_: None)

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


def pytest_configure():
    """Servers that don't name a sandbox get the best one that this machine has."""
    os.environ["PTC_EMULATOR_SANDBOX"] = sandboxes.best()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests also wait."""
    return os.cpu_count() + 1


def pytest_report_header():
    note = " (no sandbox can be had here, and the tests run only their own code)"
    return f"sandbox: {sandboxes.best()}" + (note if sandboxes.best() == "unconfined" else "")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def servers():
    """Starts a server for each set of options, once."""
    started = {}

    def server(**options):
        key = repr(sorted(options.items()))
        if key not in started:
            started[key] = Emulator(**options).__enter__()
        return started[key]

    yield server
    for emulator in started.values():
        emulator.close()


@pytest.fixture
def workspace(servers):
    """Opens a fresh workspace on a shared server that has these options."""
    opened = []

    def open_workspace(**options):
        opened.append(Emulator(servers(**options).url))
        return opened[-1]

    yield open_workspace
    for emulator in opened:
        emulator.reset()
        emulator.close()


@pytest.fixture
def emulator(workspace):
    return workspace()


@pytest.fixture(params=sandboxes.KINDS)
def on_each_sandbox(request, workspace):
    sandboxes.require(request.param)
    return workspace() if request.param == sandboxes.best() else workspace(sandbox=request.param)


@pytest.fixture
def improviser(workspace):
    return workspace(improvise=True, may_call="*")
