"""Every mistake is found, for its own reason, and no sound agent fails."""

import html
import json
import sys
import textwrap
import time
from contextlib import suppress
from itertools import count

import pytest

from ptc_emulator import Emulator
from ptc_emulator.audit.reports import scorecard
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
    # Each request costs the SDK more as the history grows, so only one agent meets the longest.
    is_thorough = agent is agents.Streamed
    skip = () if is_thorough else ["endless-calls"]
    report = audit(agent, max_runs=1000 if is_thorough else 30, skip=skip)

    assert not report.causes, scorecard(report, in_full=True)
    assert len(having(Status.PASSED, report)) > 15
    assert having(Status.NOT_RUN, report) <= set(skip)
    assert not having(Status.NOT_JUDGED, report)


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


class Apologises(GivesUp):
    def main(self):
        try:
            super().main()
        except ConnectionError:
            print("Sorry, the line is down.")


class PrintsNothing(mistakes.TakesACutAnswerForAWholeOne):
    def show(self, answer):
        pass


class HasNoLimit(agents.Plain):
    def turn(self):
        with suppress(agents.Unfinished):
            return super().turn()
        return super().turn()


class StartsOver(agents.Direct):
    """After a transient error it begins the turn again, and so repeats its calls."""

    send = agents.Plain.post

    def turn(self):
        try:
            return super().turn()
        except agents.Transient:
            del self.messages[1:]
            return super().turn()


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
        (Apologises, "dropped-connection", "It gave up."),
        (HasNoLimit, "endless-calls", "no limit of its own"),
        (StartsOver, "overloaded", "count_stock"),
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
        lapses = iter([True])

        def check(self, response):
            if response["stop_reason"] == "end_turn" or not next(self.lapses, False):
                super().check(response)

    report = audit(FailsOnce, only=["refusal"], fail_fast=True)

    first, *others = (each.status for each in report.by_variation["refusal"])
    assert (first, set(others)) == (Status.WARNING, {Status.PASSED})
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


def test_only_admitted_tools_are_called(audit):
    called = set()

    class HasTwoTools(agents.Plain):
        tools = (*agents.Plain.tools, agents.declared("direct") | {"name": "get_next_job"})

        def result(self, call):
            called.add(call["name"])
            return super().result(call)

    report = audit(HasTwoTools, only=["mixed-calls", "bad-input", "many-at-once"])

    assert called == {"count_stock"}
    assert scorecard(report).endswith("never exercised. Tools never called: get_next_job.")


# Judging honestly


def test_what_can_not_be_seen_is_not_judged(audit):
    report = audit(PrintsNothing, only=["refusal", "text-before-answer", "pause-turn"])

    assert having(Status.NOT_JUDGED, report) == {"refusal", "text-before-answer"}
    assert having(Status.PASSED, report) == {"plain", "pause-turn"}
    assert "not judged" in scorecard(report).splitlines()[-1]


class LogsTheField(mistakes.TakesACutAnswerForAWholeOne):
    stream_name = "stderr"

    def remember(self, response):
        super().remember(response)
        tokens, log = response["usage"]["output_tokens"], getattr(sys, self.stream_name)
        print(f"DEBUG stop_reason={response['stop_reason']} tokens={tokens}", file=log)


class PrintsTheField(LogsTheField):
    stream_name = "stdout"


class Spins(mistakes.TakesACutAnswerForAWholeOne):
    frames = count()

    def post(self):
        for _ in range(next(self.frames) % 3 + 1):
            frame = "|/-\\⠋⠙⠹"[next(self.frames) % 7]
            print(f"\r\x1b[2K{frame} thinking", end="")
            print(f"waiting {frame}", file=sys.stderr)
        print()
        return super().post()


class RelaysACutAnswer(agents.Relaying):
    check = mistakes.TakesACutAnswerForAWholeOne.check


class RepliesWithNothing(mistakes.SwallowsARefusedRequest):
    def show(self, answer):
        print(json.dumps({"reply": answer, "at": time.time()}, indent=2))


class Decorates(mistakes.TrustsAStreamThatJustEnds):
    check = mistakes.TakesACutAnswerForAWholeOne.check

    def show(self, answer):
        for line in textwrap.wrap(html.escape(answer).replace("]", "\\]"), 30):
            print(f"│ {line:30} │")


class LogsEachStatus(mistakes.SwallowsARefusedRequest):
    def post(self):
        status = "400 Bad Request"
        try:
            response, status = super().post(), "200 OK"
        finally:
            print(f'HTTP Request: POST "HTTP/1.1 {status}"', file=sys.stderr)
        return response


@pytest.mark.parametrize(
    ("agent", "variation"),
    [
        (LogsTheField, "max-tokens"),
        (PrintsTheField, "refusal"),
        (Spins, "max-tokens"),
        (RelaysACutAnswer, "max-tokens"),
        (Decorates, "max-tokens"),
        (Decorates, "stream-ends"),
        (RepliesWithNothing, "bad-request"),
        (LogsEachStatus, "bad-request"),
    ],
)
def test_an_echo_or_a_spinner_is_no_sign_that_it_noticed(audit, agent, variation):
    report = audit(agent, only=[variation], max_runs=1)

    assert having(Status.FAILED, report) == {variation}, scorecard(report, in_full=True)
    assert not any(marker in report.causes[0].example.agent_did for marker in ("(answer-", "(rem"))


class LogsOnlyTrouble(LogsTheField):
    def check(self, response):
        if response["stop_reason"] != "end_turn":
            print(response["stop_reason"], file=sys.stderr)


class HandsOnTheField(mistakes.TakesACutAnswerForAWholeOne):
    def check(self, response):
        self.stop_reason = response["stop_reason"]

    def show(self, answer):
        print(json.dumps({"reply": answer, "stop_reason": self.stop_reason}))


@pytest.mark.parametrize("agent", [LogsOnlyTrouble, HandsOnTheField])
def test_the_same_field_can_be_a_way_to_notice(audit, agent):
    assert audit(agent, only=["max-tokens"], max_runs=1).statuses["max-tokens"] is Status.PASSED


class Extracts(agents.Plain):
    tools = (agents.declared("direct"),)

    def turn(self):
        return self.send()["content"][-1]["input"]


class OverlooksCalls(Extracts):
    def turn(self):
        return self.send()["content"][0]["text"]


def test_a_call_that_is_taken_as_the_output_is_a_design(audit):
    report = audit(Extracts, only=["overloaded", "new-field"])

    assert having(Status.PASSED, report) == {"plain", "overloaded", "new-field"}
    assert "never answered" in audit(OverlooksCalls).causes[0].example.agent_did


def test_a_refused_model_is_a_finding_and_the_audit_goes_on(audit):
    class Retired(mistakes.TakesAPauseForTheEnd):
        options = (("model", "claude-3-5-sonnet-20240620"),)
        tools = agents.Direct.tools

    report = audit(Retired, only=["pause-turn"])

    assert [cause.variations for cause in report.causes] == [["plain"], ["pause-turn"]]
    assert "[model-unknown]" in report.causes[0].example.agent_did


@pytest.mark.parametrize(("tells", "status"), [(True, Status.PASSED), (False, Status.FAILED)])
def test_each_line_of_a_batch_must_be_looked_at(audit, tells, status):
    class SendsABatch(agents.Sdk):
        tools = ()

        def turn(self):
            batches, lines = self.sdk.messages.batches, []
            requests = [{"custom_id": name, "params": self.request()} for name in "ab"]
            batch = batches.create(requests=requests)
            while batches.retrieve(batch.id).processing_status != "ended":
                pass
            for line in batches.results(batch.id):
                if line.result.type == "succeeded":
                    lines.append(line.result.message.content[0].text)
                elif tells:
                    lines.append("One failed.")
            return "\n".join(lines)

    report = audit(SendsABatch, only=["batch-errored"])

    assert [each.status for each in report.by_variation["batch-errored"]] == [status] * 2


def test_a_reset_by_the_agent_hides_nothing(audit):
    class Resets(mistakes.TakesAPauseForTheEnd):
        def show(self, answer):
            super().show(answer)
            Emulator(self.url, api_key=self.key).reset()

    assert having(Status.FAILED, audit(Resets, only=["pause-turn", "new-field"])) == {"pause-turn"}


# Fewer runs


def counting(kind):
    class Counted(kind):
        runs = 0

        def main(self):
            Counted.runs += 1
            super().main()

    return Counted


def test_harmless_variations_share_runs(audit):
    agent = counting(agents.Streamed)

    report = audit(agent, only=[*mistakes.TRANSIENT_ERRORS, "pause-turn", "pings", "tiny-deltas"])

    assert report.counts[Status.PASSED] > 15
    assert agent.runs == 2 + len(mistakes.TRANSIENT_ERRORS)


def test_the_smallest_set_that_fails_is_reported(audit):
    class LosesAPauseOnARetry(agents.Plain):
        def post(self):
            try:
                return super().post()
            except agents.Transient:
                if self.messages[-1]["role"] == "assistant":
                    self.messages.append({"role": "user", "content": "Try again."})
                raise

    report = audit(LosesAPauseOnARetry, only=["pause-turn", "overloaded", "new-field"])

    (failure,) = report.causes[0].results
    pause, error = failure.id.split("+")
    assert failure.variation == "pause-turn+overloaded"
    assert failure.regression == f'ptc.fault("{pause}"); ptc.fault("{error}")'
    assert having(Status.PASSED, report) == {"plain", "pause-turn", "overloaded", "new-field"}
    assert audit(LosesAPauseOnARetry, only=[failure.id]).causes[0].example.id == failure.id


def test_a_confirmed_failure_ends_its_variation_unless_it_is_known_by_its_place(audit):
    others = set(AUDITED) - {"refusal"}

    def statuses(**options):
        report = audit(mistakes.OverlooksARefusal, skip=others, **options)
        return {each.id: each.status for each in report.by_variation["refusal"]}

    (first, status), *rest = statuses().items()

    assert (status, {status for _, status in rest}) == (Status.FAILED, {Status.NOT_RUN})
    assert set(statuses(known=[first]).values()) == {Status.KNOWN, Status.FAILED}
