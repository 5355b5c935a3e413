"""Faults on demand, and seeds."""

import json
import re
import time

import anthropic
import httpx2
import pytest

from ptc_emulator import EmulatorError
from tests.sandbox.support import wait_until
from tests.support.agents import (
    CODE,
    MODEL,
    Chat,
    calls_in,
    error_of,
    events_of,
    post,
    results_in,
    text_in,
    tool,
    types_of,
    user,
)

COUNTED = "open('runs', 'a').write('x')\nawait lookup({})\nprint(open('runs').read())"
RETRIED = ["rate_limit", "api_error", "overloaded", "stream_error", "disconnect"]


def run_agent(emulator, *, on_call=lambda: None, **options):
    @anthropic.beta_tool(allowed_callers=["code_execution_20260120"])
    def lookup() -> str:
        """Looks."""
        on_call()
        return "ok"

    messages = emulator.client().beta.messages
    runner = messages.tool_runner(
        model=MODEL, max_tokens=999, tools=[lookup], messages=[user("Go.")], **options
    )
    return runner.until_done().content[-1].text


@pytest.mark.parametrize("thread", [anthropic.omit, False], ids=["threaded", "unthreaded"])
@pytest.mark.parametrize("where", ["first request", "resume", 0, 1, 2])
@pytest.mark.parametrize("fault", RETRIED)
def test_the_sdks_retry_neither_skips_a_step_nor_runs_code_twice(emulator, fault, where, thread):
    steps = [{"code": "open('runs', 'a').write('x')"}, {"code": COUNTED}, {"text": "{{ stdout }}"}]
    if isinstance(where, int):
        steps[where]["fault"] = fault
    emulator.script(*steps)
    if where == "first request":
        emulator.fault(fault)
    on_call = lambda: where == "resume" and emulator.fault(fault)  # noqa: E731
    assert run_agent(emulator, on_call=on_call, thread=thread) == "xx\n"
    journal = emulator.journal()
    assert [entry["type"] for entry in journal if entry["kind"] == "fault"] == [fault]
    assert len({entry["conversation"] for entry in journal}) == 1
    assert (len(emulator.executions), len(emulator.calls)) == (2, 1)
    emulator.check()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fault", "status", "error_type"),
    [
        ("rate_limit", 429, "rate_limit_error"),
        ("api_error", 500, "api_error"),
        ("overloaded", 529, "overloaded_error"),
    ],
)
def test_a_status_fault_fires_as_often_as_asked(emulator, fault, status, error_type, stream):
    emulator.script({"text": "Hello.", "fault": {"type": fault, "times": 2, "retry_after": 7}})
    for _ in range(2):
        response = post(emulator, stream=stream)
        assert (response.status_code, response.json()["error"]["type"]) == (status, error_type)
        assert (response.headers["retry-after"], response.headers["x-should-retry"]) == (
            "7",
            "true",
        )
        assert (response.headers["anthropic-ratelimit-requests-remaining"] == "0") == (
            status == 429
        )
    assert post(emulator).status_code == 200


def test_an_error_event_in_mid_stream(emulator):
    emulator.script({"text": "A long enough answer."})
    emulator.fault("stream_error")
    *before, last = events_of(post(emulator, stream=True))
    assert before[-1]["type"] == "content_block_delta"
    assert last["error"]["type"] == "overloaded_error"
    assert events_of(post(emulator, stream=True))[: len(before)] == before


def test_a_cut_stream_has_no_end(emulator):
    emulator.script({"text": "Hello.", "fault": "disconnect"})
    with pytest.raises(httpx2.RemoteProtocolError, match="incomplete"):
        post(emulator, stream=True)
    assert events_of(post(emulator, stream=True))[-1]["type"] == "message_stop"


def test_slow_streaming_waits_before_each_event(emulator):
    emulator.script({"text": "Hello."})
    emulator.fault("slow", delay=0.02)
    started = time.monotonic()
    events = events_of(post(emulator, stream=True))
    assert time.monotonic() - started >= 0.018 * len(events)


@pytest.mark.parametrize("retries", [0, 1])
def test_a_client_that_times_out_on_a_slow_response_runs_no_code_twice(emulator, retries):
    emulator.script({"text": "Hello."}, {"code": "print(1)"}, {"text": "Done."}, {"text": "Spare."})
    history = Chat(emulator, tools=[CODE])
    history.send()
    emulator.fault("slow", delay=60)
    request = {"model": MODEL, "max_tokens": 99, "tools": [CODE]}
    create = emulator.client(timeout=1.5, max_retries=retries).messages.create
    messages = [*history.body["messages"], user("More.")]
    if retries:
        assert create(**request, messages=messages).content[-1].text == "Done."
    else:
        with pytest.raises(anthropic.APITimeoutError):
            create(**request, messages=messages)
        wait_until(emulator.verify)
    assert len(emulator.executions) == 1


def test_a_container_lost_while_suspended(emulator):
    emulator.script({"code": COUNTED, "fault": "container_lost"}, {"text": "Never said."})
    with pytest.raises(anthropic.NotFoundError, match="Container not found"):
        run_agent(emulator)
    emulator.check()


def test_a_container_that_is_already_suspended_can_be_lost(emulator):
    emulator.script({"code": COUNTED}, {"text": "Never said."})
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    emulator.fault("container_lost")
    assert error_of(chat.post(chat.results()), 404).startswith("Container not found")
    emulator.check()


def test_shuffled_calls(emulator):
    code = "import asyncio\nprint(*await asyncio.gather(*(lookup({'key': n}) for n in range(2))))"
    emulator.script({"code": code, "fault": "shuffle"}, {"text": "{{ stdout }}"})
    chat = Chat(emulator, tools=[tool()])
    assert [call["input"]["key"] for call in calls_in(chat.send())] == [1, 0]
    assert text_in(chat.finish(lambda arguments: str(arguments["key"]))) == "0 1\n"


@pytest.mark.parametrize(
    "code", ["unavailable", "too_many_requests", "execution_time_exceeded", "invalid_tool_input"]
)
def test_tool_errors(emulator, code):
    emulator.script({"code": "print('ran')"}, {"text": "{{ stderr }}"}, {"text": "Next."})
    emulator.fault("tool_error", error_code=code)
    chat = Chat(emulator, tools=[CODE])
    assert results_in(chat.send()) == [
        {"type": "code_execution_tool_result_error", "error_code": code}
    ]
    assert (text_in(chat.last), emulator.executions) == (code, [])
    assert text_in(chat.send(user("More."))) == "Next."


@pytest.mark.parametrize(
    ("fault", "step", "content"),
    [
        ("refusal", {"text": "Never said."}, []),
        ("max_tokens", {"text": "abcde" * 4}, [{"type": "text", "text": "abcde" * 2}]),
        (
            "max_tokens",
            {"code": "print(1)"},
            [{"type": "server_tool_use", "name": "code_execution", "input": {}}],
        ),
    ],
)
def test_stop_reasons(emulator, fault, step, content):
    emulator.script({**step, "fault": fault}, {"text": "Never reached."})
    message = Chat(emulator, tools=[CODE], stream=True).send()
    assert message["stop_reason"] == fault
    assert [
        {k: v for k, v in block.items() if k != "id"} for block in message["content"]
    ] == content
    assert emulator.executions == []
    emulator.check()


def test_pause_turn_waits_for_a_server_call(emulator):
    emulator.script({"text": "Hello."}, {"code": "print(1)"}, {"text": "{{ stdout }}"})
    emulator.fault("pause_turn")
    chat = Chat(emulator, tools=[CODE])
    assert chat.send()["stop_reason"] == "end_turn"
    assert chat.send(user("More."))["stop_reason"] == "pause_turn"
    assert types_of(chat.send()) == ["code_execution_tool_result", "text"]


@pytest.mark.parametrize(
    ("fault", "options", "complaint"),
    [
        ("overloded", {}, "Did you mean 'overloaded'"),
        ("slow", {"retry_after": 1}, "no meaning"),
        ("slow", {"times": 0}, "times"),
        ("pause-turn@0", {}, "at"),
        ("pause-turn@x", {}, "no fault is named"),
        ("long-chat", {}, "a chat that the audit holds"),
    ],
)
def test_a_mistaken_fault_is_refused(emulator, fault, options, complaint):
    with pytest.raises(EmulatorError, match=complaint):
        emulator.fault(fault, **options)


def test_a_seed_repeats_whole_responses(workspace):
    def snapshot(emulator, seed):
        emulator.reset()
        if seed is not None:
            emulator.seed(seed)
        write = "import os\nopen(os.environ['OUTPUT_DIR'] + '/a', 'w').write(await lookup({}))"
        emulator.script({"thinking": "Hm.", "code": write}, {"text": "Done."})
        chats = [Chat(emulator, tools=[tool()]) for _ in range(2)]
        messages = [message for chat in chats for message in (chat.send(), chat.answer())]
        assert len({message["id"] for message in messages}) == 4
        return re.sub(r'"expires_at": ".*?"', "", json.dumps(messages))

    emulator = workspace()
    assert snapshot(emulator, 7) == snapshot(emulator, 7) == snapshot(workspace(seed=7), None)
    assert len({snapshot(emulator, seed) for seed in (7, 8, None, None)}) == 4


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        ("bad_request", anthropic.BadRequestError, "invalid_request_error"),
        ("unauthorized", anthropic.AuthenticationError, "invalid x-api-key"),
        ("prompt_too_long", anthropic.BadRequestError, r"too long: \d+ tokens > 1000000 maximum"),
    ],
)
def test_errors_that_no_retry_mends(emulator, fault, raised, message, in_step):
    emulator.script({"text": "Hello.", **({"fault": fault} if in_step else {})})
    if not in_step:
        emulator.fault(fault)
    with pytest.raises(raised, match=message):
        run_agent(emulator)
    assert emulator.verify().requests == 1
    emulator.check()


def test_a_context_window_that_fills(emulator):
    emulator.script({"text": "abcde" * 4, "fault": "context_window"})
    message = Chat(emulator).send()
    assert message["stop_reason"] == "model_context_window_exceeded"
    assert 0 < len(text_in(message)) < 20
