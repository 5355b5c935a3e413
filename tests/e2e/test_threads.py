"""Message threads."""

from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from tests.support.agents import (
    CODE,
    MODEL,
    THREADS,
    calls_in,
    error_of,
    message_of,
    post,
    result,
    text_in,
    tool,
    user,
)


def create(emulator, **body):
    return message_of(post(emulator, betas=[THREADS], thread={"type": "create"}, **body))


def carry_on(emulator, previous, *messages, betas=(THREADS,), **body):
    thread = {"type": "continue", "previous_message_id": previous["id"]}
    container = (previous.get("container") or {}).get("id", ...)
    return post(
        emulator, betas=betas, thread=thread, messages=messages, **{"container": container, **body}
    )


def code_of(response, status=400):
    error_of(response, status)
    return response.json()["error"]["details"]["error_code"]


@pytest.fixture
def first(emulator):
    emulator.script(
        {"text": "One."}, {"text": "Two."}, {"text": "Three."}, match={"system": "brief"}
    )
    return create(emulator, system="Be brief.")


@pytest.mark.parametrize("version", ["2023-06-01", "2026-10-21"])
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages?beta=true"])
def test_the_server_holds_the_history(emulator, first, version, path):
    options = {"headers": {"anthropic-version": version}, "path": path}
    second = message_of(carry_on(emulator, first, user("More."), **options))
    third = message_of(carry_on(emulator, second, user("More."), stream=True, **options))
    assert [text_in(each) for each in (first, second, third)] == ["One.", "Two.", "Three."]
    assert (
        first["usage"]["input_tokens"]
        < second["usage"]["input_tokens"]
        < third["usage"]["input_tokens"]
    )


def test_a_response_continues_once(emulator, first):
    message_of(carry_on(emulator, first, user("More.")))
    assert code_of(carry_on(emulator, first, user("More."))) == "thread_already_continued"


def test_unknown_and_expired_threads(emulator, first):
    assert code_of(carry_on(emulator, {"id": "msg_x"}, user("More.")), 404) == "thread_not_found"
    emulator.advance(301)
    assert code_of(carry_on(emulator, first, user("More.")), 404) == "thread_not_found"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": "claude-opus-4-6"}, "model"),
        ({"thinking": {"type": "adaptive"}}, "thinking"),
        ({"betas": [THREADS, "context-1m-2025-08-07"]}, "anthropic-beta"),
    ],
)
def test_fixed_fields_must_not_change(emulator, first, change, named):
    refused = carry_on(emulator, first, user("More."), **change)
    assert code_of(refused) == "thread_fingerprint_mismatch"
    assert named in error_of(refused)
    assert text_in(message_of(carry_on(emulator, first, user("More."), max_tokens=50))) == "Two."


def test_a_refused_continuation_leaves_the_thread_as_it_was(emulator, first):
    assert error_of(carry_on(emulator, first, user("More."), system=None)).startswith("system: ")
    assert error_of(carry_on(emulator, first)) == "messages: at least one message is required"
    assert "unexpected `tool_use_id`" in error_of(
        carry_on(emulator, first, user([result({"id": "x"})]))
    )
    assert text_in(message_of(carry_on(emulator, first, user("More.")))) == "Two."


def test_the_container_is_not_stored_with_the_thread(emulator):
    emulator.script({"code": "print(await lookup({}))"}, {"text": "{{ stdout }}"})
    paused = create(emulator, tools=[tool()])
    answer = user([result(calls_in(paused)[0])])
    assert error_of(carry_on(emulator, paused, answer, container=...)).startswith(
        "container_id is required"
    )
    assert text_in(message_of(carry_on(emulator, paused, answer))) == "ok\n"
    assert code_of(carry_on(emulator, paused, answer)) == "thread_already_continued"


def test_only_one_continuation_may_be_in_flight(emulator):
    emulator.script({"text": "One."}, {"code": "import time\ntime.sleep(0.5)"}, {"text": "Two."})
    first = create(emulator, tools=[CODE])
    with ThreadPoolExecutor(2) as pool:
        responses = pool.map(lambda _: carry_on(emulator, first, user("More.")), range(2))
        won, lost = sorted(responses, key=lambda response: response.status_code)
    assert text_in(message_of(won)) == "Two."
    assert code_of(lost) == "thread_continue_in_flight"


def test_a_paused_turn_continues_with_no_messages(emulator):
    emulator.script({"code": "print(6 * 7)", "fault": "pause_turn"}, {"text": "{{ stdout }}"})
    paused = create(emulator, tools=[CODE])
    assert paused["stop_reason"] == "pause_turn"
    assert text_in(message_of(carry_on(emulator, paused))) == "42\n"
    emulator.check()


@pytest.mark.parametrize("trouble", ["expiry", "unsupported"])
def test_the_tool_runner_recovers_by_replaying(workspace, trouble):
    emulator = workspace(container_ttl=3600, tool_timeout=3600)
    emulator.script({"code": "print(await lookup({}), await lookup({}))"}, {"text": "{{ stdout }}"})

    @anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
    def lookup() -> str:
        """Looks."""
        if len(emulator.calls) == 1:
            emulator.advance(301) if trouble == "expiry" else emulator.fault("thread_unsupported")
        return "found"

    runner = emulator.client().beta.messages.tool_runner(
        model=MODEL, max_tokens=999, tools=[lookup], messages=[user("Go.")]
    )
    assert runner.until_done().content[-1].text == "found found\n"
    assert [entry["status"] for entry in emulator.journal() if entry["kind"] == "error"] == [
        404 if trouble == "expiry" else 400
    ]
    emulator.check()
