import pytest

from ptc_emulator.audit.agents import FunctionAgent
from ptc_emulator.audit.engine import Audit, Options
from ptc_emulator.audit.runs import Terms
from tests.support.sandboxes import QUICKEST


@pytest.fixture
def quick_sandbox(monkeypatch):
    """For the servers of child processes, of which these tests start many."""
    monkeypatch.setenv("PTC_EMULATOR_SANDBOX", QUICKEST)


@pytest.fixture
def audit(workspace):
    """Audits an agent's class in this process."""

    def run(kind, may_call=("count_stock",), **fields):
        emulator, terms = (
            workspace(improvise=True),
            Terms(may_call=list(may_call), keeps_traces=fields.pop("traces", False)),
        )
        agent = FunctionAgent(
            emulator, lambda: kind(emulator.url, emulator.api_key).main(), terms=terms
        )
        return Audit(agent, Options(**fields)).run(kind.__name__)

    return run
