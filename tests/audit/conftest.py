import pytest

from ptc_emulator.audit.engine import Audit
from ptc_emulator.audit.function import FunctionAgent
from ptc_emulator.audit.options import Options
from tests.support.sandboxes import QUICKEST


@pytest.fixture
def quick_sandbox(monkeypatch):
    """For the servers of child processes, of which these tests start many."""
    monkeypatch.setenv("PTC_EMULATOR_SANDBOX", QUICKEST)


@pytest.fixture
def audit(workspace):
    """Audits an agent's class in this process."""

    def run(kind, server=(), **fields):
        emulator, options = workspace(improvise=True, **dict(server)), Options(**fields)
        agent = FunctionAgent(emulator, lambda: kind(emulator.url, emulator.api_key).main())
        return Audit(agent, agent.run(None, options.plain_limits()), options).run(kind.__name__)

    return run
