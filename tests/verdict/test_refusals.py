"""`refused_request`: an error that the agent may have swallowed."""

import socket

import anthropic
import pytest

from tests.support.agents import CODE, MODEL, THREADS, Chat, post, send, tool, user
from tests.support.verdicts import kinds, only_problem

STEPS = [{"code": "print(await lookup({}))"}, {"text": "Done."}]


def suspended(emulator):
    emulator.script(*STEPS)
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    return chat


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_is_the_one_problem_and_carries_its_fix(emulator, stream):
    chat = suspended(emulator)
    assert chat.post(chat.results(), container=..., stream=stream).status_code == 400
    problem = only_problem(emulator)
    assert (problem.kind, problem.rule) == ("refused_request", "container-required")
    assert "Fix: " in problem.message


def test_a_refusal_counts_although_the_agent_then_gets_it_right(emulator):
    chat = suspended(emulator)
    chat.post(chat.results(), container=...)
    chat.finish()
    assert kinds(emulator) == ["refused_request"]


@pytest.mark.parametrize(
    ("method", "path"), [("GET", "/v1/files/file_nope"), ("POST", "/v1/v1/messages")]
)
def test_other_routes_count_too(emulator, method, path):
    send(emulator, method, path)
    assert f"{path} answered 404" in only_problem(emulator).message


def test_what_is_not_emulated_is_named_as_the_cause(emulator):
    emulator.script({"text": "Hello."})
    send(emulator, "POST", "/v1/agents", json={})
    with pytest.raises(AssertionError, match="is not emulated") as failure:
        emulator.check()
    assert "`match`" not in str(failure.value)


@pytest.mark.parametrize("fault", ["overloaded", "bad_request", "unauthorized", "prompt_too_long"])
def test_an_injected_error_is_no_problem(emulator, fault):
    chat = suspended(emulator)
    emulator.fault(fault)
    assert chat.post(chat.results()).status_code >= 400
    assert kinds(emulator) == []


@pytest.mark.parametrize("stream", [False, True])
def test_only_a_container_that_the_test_ended_is_excused(emulator, stream):
    emulator.script({"code": "1"}, {"text": "One."}, {"text": "Two."})
    chat = Chat(emulator, tools=[CODE], stream=stream)
    chat.send()
    emulator.advance(271)
    assert "Container not found" in chat.post(user("More.")).text
    assert kinds(emulator) == []
    chat.post(user("More."), container="container_011CPR5CNjB747bTd36fQLFk")
    assert only_problem(emulator).rule == "container-not-found"


def test_a_thread_error_counts_only_until_the_agent_recovers(emulator):
    emulator.script({"text": "Hello."})
    lost = {"type": "continue", "previous_message_id": "msg_unknown"}
    assert post(emulator, betas=[THREADS], thread=lost).status_code == 404
    assert only_problem(emulator).rule == "thread-not-found"
    post(emulator, betas=[THREADS], thread={"type": "create"})
    assert kinds(emulator) == []


def test_a_thread_that_a_fault_let_expire_is_no_problem(emulator):
    emulator.script({"text": "One."}, {"text": "Two."})
    emulator.fault("user-returns")
    first = post(emulator, betas=[THREADS], thread={"type": "create"}).json()
    thread = {"type": "continue", "previous_message_id": first["id"]}
    assert post(emulator, betas=[THREADS], thread=thread).status_code == 404
    assert "refused_request" not in kinds(emulator)


def test_an_injected_error_excuses_no_later_one_with_its_status(emulator):
    chat = suspended(emulator)
    emulator.fault("bad_request")
    chat.post(chat.results())
    chat.post(chat.results(), container=...)
    assert only_problem(emulator).rule == "container-required"


def test_an_upstreams_failure_is_one_problem_however_often_it_is_retried(workspace):
    with socket.socket() as deaf:  # Bound, but not listening.
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        emulator = workspace(upstream=url)
        create = emulator.client(max_retries=0).messages.create
        for _ in range(3):
            with pytest.raises(anthropic.InternalServerError):
                create(model=MODEL, max_tokens=9, messages=[user("Go.")])
    assert f"the upstream at {url} failed" in only_problem(emulator).message


def test_an_expectation_can_name_one_rule(emulator):
    chat = suspended(emulator)
    chat.post(chat.results(), container=...)
    emulator.expect("refused_request", rule="container-required")
    emulator.check()
    chat.post(user("Not a result."))
    with pytest.raises(AssertionError, match=r"\[call-unanswered\]") as failure:
        emulator.check()
    assert "container-required" not in str(failure.value)


def test_a_refusal_stays_the_one_problem_when_another_conversation_follows(emulator):
    for word in ("first", "second"):
        emulator.script({"text": "Done."}, match={"user": word})
    post(emulator, messages=[user("first")], model="claude-sonet-4-5")
    post(emulator, messages=[user("second")])
    assert only_problem(emulator).rule == "model-unknown"
