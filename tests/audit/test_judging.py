"""Every mistake is found, for its own reason, and no sound agent fails."""

import pytest

from ptc_emulator.audit.reports.scorecard import scorecard
from ptc_emulator.audit.results import Status
from ptc_emulator.variations.table import AUDITED
from tests.audit import agents, mistakes
from tests.audit.mistakes import MISTAKES

SOUND = [
    agents.Streamed,
    agents.Thoughtful,
    agents.Polite,
    agents.Continuing,
    agents.Counting,
    agents.Relaying,
    agents.Sdk,
    agents.SdkStreamed,
    agents.Runner,
    agents.StreamedRunner,
    agents.AsyncRunner,
]


def having(status, report):
    return {name for name, worst in report.statuses.items() if worst is status}


@pytest.mark.parametrize("agent", SOUND)
def test_a_sound_agent_passes(audit, agent):
    report = audit(agent, max_runs=1000 if agent is agents.Streamed else len(AUDITED))

    assert not report.causes, scorecard(report, in_full=True)
    assert len(having(Status.PASSED, report)) > 15
    assert not having(Status.NOT_RUN, report)


@pytest.mark.parametrize("agent", [agents.Validating, agents.ValidatingOnce])
def test_checking_the_text_itself_is_a_way_to_notice(audit, agent):
    report = audit(agent, only=["max-tokens"])

    assert report.statuses["max-tokens"] is Status.PASSED, scorecard(report, in_full=True)


@pytest.mark.parametrize("agent", MISTAKES)
def test_a_mistake_is_found_for_its_own_reason(audit, agent):
    variations, reason = MISTAKES[agent]
    timeout = 1 if agent is mistakes.WaitsForMessageStop else None
    runs_of_each = 1 if reason == "still going" else 4

    report = audit(agent, only=variations, max_runs=runs_of_each * len(variations), timeout=timeout)

    assert having(Status.FAILED, report) == variations, scorecard(report, in_full=True)
    assert reason in report.causes[0].example.agent_did


class LosesAResponse(agents.Direct):
    """As a client does whose pooled connection has gone stale."""

    def send(self):
        if len(self.messages) == 3:
            super().send()
        return super().send()


def test_a_response_that_the_client_lost_is_not_held_against_it(audit):
    report = audit(LosesAResponse, only=["max-tokens", "max-tokens-in-call"])

    assert not report.causes, scorecard(report, in_full=True)
    assert report.statuses["max-tokens-in-call"] is Status.PASSED


class GivesUp(agents.Plain):
    send = agents.Plain.post


class PrintsNothing(mistakes.TakesACutAnswerForAWholeOne):
    def show(self, answer):
        pass


class ReadsAFailedResult(agents.Plain):
    def remember(self, response):
        super().remember(response)
        for block in response["content"]:
            if block["type"] == "code_execution_tool_result":
                print(block["content"]["stdout"])


@pytest.mark.parametrize(
    ("agent", "variation", "reason"),
    [
        (GivesUp, "overloaded", "It gave up. It exited with 1"),
        (PrintsNothing, "refusal", "it may have noticed where we can't see"),
        (mistakes.TakesACutAnswerForAWholeOne, "context-window", "a whole answer"),
        (ReadsAFailedResult, "server-tool-fails", "KeyError: 'stdout'"),
    ],
)
def test_what_may_be_intended_is_only_a_warning(audit, agent, variation, reason):
    report = audit(agent, only=[variation], max_runs=1)

    assert report.ok
    assert having(Status.WARNING, report) == {variation}
    assert reason in report.causes[0].example.agent_did


def test_a_failure_that_does_not_repeat_is_only_a_warning(audit):
    class FailsOnce(agents.Plain):
        failures = [ConnectionError]  # noqa: RUF012 - shared by the runs on purpose

        def is_paused(self, response):
            if super().is_paused(response) and self.failures:
                raise self.failures.pop()
            return super().is_paused(response)

    report = audit(FailsOnce, only=["pause-turn"], fail_fast=True)

    assert report.ok
    assert [each.status for each in report.by_variation["pause-turn"]][1:] == [Status.PASSED] * 3
    assert "did not happen again" in report.causes[0].example.agent_did


def test_a_tool_whose_result_changes_during_the_audit_is_no_bug(audit):
    runs = []

    class TellsTheTime(agents.Plain):
        def main(self):
            runs.append(self)
            super().main()

        def result(self, call):
            return {"content": "12:00" if len(runs) <= 2 else "12:01"}

    assert not audit(TellsTheTime, only=["calls-reordered"]).causes


def test_only_tools_that_read_are_called_unless_more_are_admitted(audit):
    called = set()

    class Writes(agents.Plain):
        tools = (*agents.Plain.tools, agents.declared("direct") | {"name": "delete_stock"})

        def result(self, call):
            called.add(call["name"])
            return super().result(call)

    notes = audit(Writes, only=["mixed-calls", "bad-input", "many-at-once"]).notes
    assert called == {"count_stock"}
    assert "--may-call delete_stock" in notes[0]

    audit(Writes, server={"may_call": "delete_*"}, only=["plain"])
    assert called == {"count_stock", "delete_stock"}
