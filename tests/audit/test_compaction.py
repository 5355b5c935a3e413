"""The audit's `compaction` variation, on agents that ask for compaction."""

from types import SimpleNamespace

import pytest

from ptc_emulator.audit.results import Status
from tests.audit.agents import Plain
from tests.support.agents import send
from tests.support.context import THRESHOLD, edits


class Compacting(Plain):
    options = edits({"type": "compact_20260112", "pause_after_compaction": True})

    def post(self):
        server = SimpleNamespace(url=self.url, api_key=self.key)
        response = send(server, "POST", "/v1/messages", betas=[THRESHOLD], json=self.request())
        return response.raise_for_status().json()

    def is_paused(self, response):
        return response["stop_reason"] in ("pause_turn", "compaction")


class Pruning(Compacting):
    def remember(self, response):
        super().remember(response)
        if response["stop_reason"] == "compaction":
            self.messages = [{"role": "assistant", "content": response["content"][-1:]}]


class StopsAtTheSummary(Compacting):
    is_paused = Plain.is_paused

    def check(self, response):
        pass


@pytest.mark.parametrize(
    ("kind", "status"),
    [(Compacting, Status.PASSED), (Pruning, Status.PASSED), (StopsAtTheSummary, Status.FAILED)],
)
def test_an_agent_must_go_on_after_a_summary(audit, kind, status):
    results = audit(kind, only=("compaction",)).results
    assert {each.status for each in results if each.variation == "compaction"} == {status}
