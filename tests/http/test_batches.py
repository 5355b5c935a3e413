"""Message batches, through the SDK."""

import anthropic
import pytest

from tests.support.agents import CODE, MODEL, error_of, post, send, user

DAY = 86_400


def create(emulator, *prompts, **params):
    batches = emulator.client().messages.batches
    body = {"model": MODEL, "max_tokens": 99, **params}
    requests = [
        {"custom_id": each, "params": body | {"messages": [user(each)]}} for each in prompts
    ]
    return batches, batches.create(requests=requests)


def outcomes(batches, batch):
    return {line.custom_id: line.result for line in batches.results(batch.id)}


def test_a_batch_runs_the_loop_and_answers_out_of_order(emulator):
    for number in range(3):
        steps = {"code": f"print({number} * 2)"}, {"text": "{{ stdout | trim }}"}
        emulator.script(*steps, match={"user": f"n{number}"})
    batches, batch = create(emulator, "n0", "n1", "n2", tools=[CODE])
    assert (batch.processing_status, batch.request_counts.processing) == ("in_progress", 3)
    assert (batch.expires_at - batch.created_at).total_seconds() == pytest.approx(DAY)
    with pytest.raises(anthropic.AnthropicError, match="No `results_url`"):
        batches.results(batch.id)

    emulator.advance(1)
    ended = batches.retrieve(batch.id)
    assert (ended.processing_status, ended.request_counts.succeeded) == ("ended", 3)
    assert ended.results_url == f"{emulator.url}/v1/messages/batches/{batch.id}/results"
    messages = {name: result.message for name, result in outcomes(batches, batch).items()}
    assert list(messages) == ["n1", "n2", "n0"]
    assert [message.content[-1].text for message in messages.values()] == ["2", "4", "0"]
    assert messages["n0"].usage.service_tier == "batch"
    changes = [entry["change"] for entry in emulator.journal() if entry["kind"] == "batch"]
    assert changes == ["created", *["answering"] * 3, "ended"]
    emulator.check()


def test_an_agent_that_does_not_poll_finds_no_results(emulator):
    batches, batch = create(emulator, "a")
    emulator.advance(30)
    assert batches.retrieve(batch.id).results_url is None


def test_a_bad_request_becomes_a_line_and_a_problem_while_the_others_run(emulator):
    emulator.script({"text": "Hello."})
    good = {"model": MODEL, "max_tokens": 9, "messages": [user("Go.")]}
    params = {"good": good, "bad": good | {"model": "gpt-5"}}
    batches = emulator.client().beta.messages.batches
    batch = batches.create(requests=[{"custom_id": k, "params": v} for k, v in params.items()])
    emulator.advance(60)
    results = outcomes(batches, batch)
    assert results["good"].type == "succeeded"
    error = results["bad"].error
    assert (error.error.type, error.request_id) == ("not_found_error", None)
    (problem,) = emulator.verify().problems
    assert (problem.rule, "#bad" in problem.message) == ("model-unknown", True)


def test_a_fault_becomes_an_errored_line(emulator):
    emulator.script({"text": "Hello.", "fault": "overloaded"})
    batches, batch = create(emulator, "a", "b")
    emulator.advance(60)
    results = outcomes(batches, batch)
    assert (results["a"].error.error.type, results["b"].type) == ("overloaded_error", "succeeded")
    emulator.check()


def test_cancelling_listing_and_deleting(emulator):
    batches, first = create(emulator, "a", "b")
    _, second = create(emulator, "c")
    assert batches.cancel(first.id).processing_status == "canceling"
    listed = [(each.id, each.request_counts.canceled) for each in batches.list(limit=1)]
    assert listed == [(second.id, 0), (first.id, 2)]
    assert {result.type for result in outcomes(batches, first).values()} == {"canceled"}
    assert batches.delete(first.id).type == "message_batch_deleted"
    with pytest.raises(anthropic.NotFoundError):
        batches.retrieve(first.id)


def test_a_day_expires_what_has_not_begun_and_results_last_29(emulator):
    emulator.script({"text": "Never said."})
    batches, batch = create(emulator, "a")
    assert f"Batch {batch.id} has not ended" in emulator.verify().problems[0].message
    emulator.advance(DAY)
    assert outcomes(batches, batch)["a"].type == "expired"
    emulator.advance(28 * DAY)
    assert batches.retrieve(batch.id).archived_at
    with pytest.raises(anthropic.NotFoundError, match="no available results"):
        batches.results(batch.id)
    emulator.check()


def test_the_results_url_keeps_the_address_that_the_client_used(emulator):
    batches, batch = create(emulator, "a")
    batches.cancel(batch.id)
    path = f"/anthropic/v1/messages/batches/{batch.id}"
    described = send(emulator, "GET", path, headers={"host": "emulator:4270"}).json()
    assert described["results_url"] == f"http://emulator:4270{path}/results"


def test_the_beta_for_long_output_holds_only_in_a_batch(emulator):
    emulator.script({"text": "Long."})
    body = {"model": MODEL, "max_tokens": 300_000, "messages": [user("Go.")]}
    betas, batches = ["output-300k-2026-03-24"], emulator.client().beta.messages.batches
    batch = batches.create(requests=[{"custom_id": "a", "params": body}], betas=betas)
    emulator.advance(60)
    assert outcomes(batches, batch)["a"].type == "succeeded"
    assert "max_tokens: 300000 >" in error_of(post(emulator, betas=betas, **body))
