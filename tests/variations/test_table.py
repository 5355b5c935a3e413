"""Each row of the table does what it says, when a test asks for it by the audit's id."""

import asyncio
import json
import socket
import time
from urllib.parse import urlsplit

import anthropic
import httpx2
import pytest

from ptc_emulator import EmulatorError
from ptc_emulator.loop import effects
from ptc_emulator.variations.faults import FAULT_NAMES, Fault
from ptc_emulator.variations.points import PointKind
from ptc_emulator.variations.table import AUDITED, VARIATIONS
from tests.support.agents import (
    CODE,
    MODEL,
    THREADS,
    Chat,
    calls_in,
    direct_tool,
    error_of,
    events_of,
    message_of,
    post,
    results_in,
    text_in,
    types_of,
    user,
)
from tests.support.upstream import says
from tests.variations.support import KEY, OPTIONAL_KEY, TOOLS, calls_of, faults_of

FROM_CODE = {"code": "result = await lookup({'key': 'a'})\nprint(result)"}
DIRECT = {"call": {"name": "ask", "input": {"key": "b"}}}
HELLO = {"text": "Hello there, and welcome."}


def test_every_effect_has_a_row_and_every_row_its_effect():
    tables = [each for each in vars(effects).values() if isinstance(each, effects.Effects)]
    written = {name for table in tables for name in table.by_name}
    assert written == {each.effect for each in VARIATIONS.values()} - {""}
    assert {each.id for each in AUDITED.values() if each.at} < set(FAULT_NAMES)
    assert all(Fault.model_validate(name).variation.chance for name in FAULT_NAMES)


def test_an_id_fires_as_in_the_audit_and_an_older_name_once():
    times = {name: Fault(type=name).times for name in FAULT_NAMES}
    assert times["pause-turn-twice"] == 2
    assert min(times["bad-request"], times["thread-unsupported"], times["pings"]) > 1000
    assert times["bad_request"] == times["thread_unsupported"] == 1
    assert Fault(type="pings", times=3).times == 3


@pytest.mark.parametrize(
    ("fault", "inputs"),
    [
        ("many-at-once", ["a"] * 51 + ["b"]),
        ("many-in-turn", ["a"] * 31 + ["b"]),
        ("code-crashes", ["a", "a", "a", "b"]),
        ("bad-input", ["a", 7, "b"]),
        ("bad-input@2", ["a", "b", 7]),
        ("no-arguments", ["a", "b", None]),
        ("mixed-calls", ["a", "b", "b"]),
        ("text-before-answer", ["a", "b"]),
        ("output-file", ["a", "b"]),
    ],
)
def test_added_passes_use_up_no_step_and_leave_the_script_as_it_was(emulator, fault, inputs):
    answer = {"text": "{{ stdout | trim }} {{ results | length }}"}
    emulator.script(FROM_CODE, DIRECT, answer, {"code": "print(result)"}, {"text": "{{ stdout }}"})
    emulator.fault(fault)
    replies = (f"reply-{number}" for number in range(99))
    chat = Chat(emulator, tools=TOOLS, stream=True)
    assert chat.finish(lambda _: next(replies))["content"][-1]["text"] == "reply-0 1"
    assert [call["input"].get("key") for call in calls_of(emulator)] == inputs
    assert text_in(chat.send(user("And?"))) == "reply-0\n"
    assert faults_of(emulator) == [fault.partition("@")[0]]
    emulator.check()


@pytest.mark.parametrize(("fault", "added"), [("code-crashes", 2), ("code-crashes@1", 0)])
def test_an_audits_run_leaves_what_a_test_asserts_on_as_it_was(emulator, fault, added):
    emulator.script(FROM_CODE, HELLO)
    emulator.fault(fault)
    Chat(emulator, tools=TOOLS).finish()
    assert len(calls_of(emulator)) == 3
    assert len(emulator.calls) == len(emulator.executions) == 1 + added


def after_a_call_from_code(emulator, fault):
    emulator.script(FROM_CODE | {"fault": fault}, HELLO)
    chat = Chat(emulator, tools=TOOLS)
    chat.send()
    return chat


def test_many_calls_come_in_one_response(emulator):
    assert len(calls_in(after_a_call_from_code(emulator, "many-at-once").answer())) == 50


def test_one_response_holds_a_crash_the_next_cell_and_its_call(emulator):
    chat = after_a_call_from_code(emulator, "code-crashes")
    chat.answer()
    message = chat.answer()
    assert types_of(message) == ["code_execution_tool_result", "server_tool_use", "tool_use"]
    assert "TypeError" in results_in(message)[0]["stderr"]


@pytest.mark.parametrize("tools", [[CODE], TOOLS], ids=["bash", "python"])
def test_a_file_is_written_ahead_of_the_answer(emulator, tools):
    emulator.script(HELLO | {"fault": "output-file"})
    message = Chat(emulator, tools=tools).send()
    [output] = results_in(message)[0]["content"]
    assert emulator.client().beta.files.download(output["file_id"]).text().startswith("Made up.")
    assert text_in(message) == HELLO["text"]


def test_a_turn_still_opens_with_its_thinking_when_a_pass_is_added(emulator):
    emulator.script({"thinking": "Hm.", "fault": "text-before-answer"} | HELLO, {"text": "Next."})
    chat = Chat(emulator, tools=[CODE], thinking={"type": "enabled", "budget_tokens": 1024})
    assert types_of(chat.send()) == [
        "thinking", "text", "server_tool_use", "bash_code_execution_tool_result", "text"
    ]  # fmt: skip
    assert text_in(chat.send(user("And?"))) == "Next."


def test_a_function_is_not_asked_about_added_passes(emulator):
    asked = []

    @emulator.model
    def claude(context):
        asked.append(1)
        return DIRECT if len(asked) == 1 else HELLO

    emulator.fault("bad-input")
    assert text_in(Chat(emulator, tools=TOOLS).finish()) == HELLO["text"]
    assert (len(asked), len(emulator.calls)) == (2, 2)
    emulator.check()


@pytest.mark.parametrize("limit", [5, None])
def test_endless_calls_end_with_the_agents_limit_or_after_120(emulator, limit):
    emulator.script(DIRECT, HELLO)
    emulator.fault("endless-calls")
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    for _ in range(limit or 121):
        chat.answer()
    assert chat.last["stop_reason"] == ("tool_use" if limit else "end_turn")
    emulator.check()


@pytest.mark.parametrize("limit", [{"tool_choice": {"type": "none"}}, {"tools": [CODE]}])
def test_endless_calls_end_when_the_agent_takes_its_tools_away(emulator, limit):
    emulator.script(DIRECT | {"fault": "endless-calls"}, HELLO)
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    assert calls_in(chat.answer())
    assert text_in(chat.answer(**limit)) == HELLO["text"]
    emulator.check()


def test_a_call_with_no_arguments_streams_one_empty_piece(emulator):
    emulator.script(DIRECT | {"fault": "no-arguments"}, HELLO)
    chat = Chat(emulator, tools=[direct_tool(input_schema=OPTIONAL_KEY)], stream=True)
    chat.send()
    deltas = [
        each["delta"]
        for each in events_of(chat.post(chat.results()))
        if "index" in each and "delta" in each
    ]
    assert deltas == [{"type": "input_json_delta", "partial_json": ""}]


@pytest.mark.parametrize(
    "definition",
    [
        direct_tool(input_schema=KEY | {"additionalProperties": False}, strict=True),
        direct_tool(input_schema=KEY | {"properties": {"key": {"enum": ["b", "delete"]}}}),
    ],
)
def test_input_that_is_strict_or_a_choice_is_never_made_bad(emulator, definition):
    emulator.script(DIRECT, HELLO)
    emulator.fault("bad-input")
    Chat(emulator, tools=[definition]).finish()
    assert [problem.kind for problem in emulator.verify().problems] == ["fault_not_fired"]


def test_an_empty_answer_waits_for_a_tools_result(emulator):
    emulator.script(DIRECT, HELLO)
    emulator.fault("empty-answer")
    message = Chat(emulator, tools=[direct_tool()], stream=True).finish()
    assert (message["content"], message["stop_reason"]) == ([], "end_turn")
    emulator.check()


@pytest.mark.parametrize(
    ("fault", "text", "stop_reason"),
    [
        ("refusal", "", "refusal"),
        ("refusal@1", "Hello there,", "refusal"),
        ("max-tokens", "Hello there,", "max_tokens"),
        ("context-window", "Hello there,", "model_context_window_exceeded"),
    ],
)
def test_texts_that_stop_early(emulator, fault, text, stop_reason):
    emulator.script(HELLO)
    emulator.fault(fault)
    message = Chat(emulator).send()
    assert (text_in(message), message["stop_reason"]) == (text, stop_reason)


@pytest.mark.parametrize("limit", [{"max_tokens": 1}, {"stop_sequences": ["there"]}])
def test_a_fault_is_not_hidden_by_the_requests_own_limit(emulator, limit):
    emulator.script(HELLO)
    emulator.fault("refusal@1")
    assert Chat(emulator, **limit).send()["stop_reason"] == "refusal"


def test_a_live_models_text_is_cut_across_its_deltas(live, upstream):
    upstream.will(says("Hello ", "there, and", " welcome."))
    live.fault("max_tokens")
    message = Chat(live, stream=True).send()
    assert (text_in(message), message["stop_reason"]) == ("Hello there,", "max_tokens")


def test_the_last_call_with_arguments_is_the_one_that_is_cut(emulator):
    calls = [{"name": "ask", "input": each} for each in ({}, {"key": "a"}, {"key": "b"}, {})]
    emulator.script({"call": calls, "fault": "max-tokens-in-call"}, HELLO)
    message = Chat(emulator, tools=[direct_tool()]).send()
    assert [call["input"] for call in calls_in(message)] == [{}, {"key": "a"}, {}]


def test_a_cut_call_is_not_the_scripts_mistake(emulator):
    emulator.script(HELLO | DIRECT | {"fault": "max-tokens-in-call"}, HELLO)
    message = Chat(emulator, tools=[direct_tool(input_schema=KEY)]).send()
    assert (text_in(message), calls_in(message)[0]["input"]) == (HELLO["text"], {})
    emulator.check()


@pytest.mark.parametrize("ask", [{"type": "pause-turn@2"}, {"type": "pause_turn", "at": 2}])
def test_a_fault_with_a_place_passes_over_the_earlier_ones(emulator, ask):
    emulator.script({"web_search": "one"}, {"web_search": "two"}, HELLO)
    emulator.fault(**ask)
    message = Chat(emulator, tools=TOOLS).send()
    assert (message["stop_reason"], message["content"][-1]["input"]) == (
        "pause_turn",
        {"query": "two"},
    )


@pytest.mark.parametrize("stream", [False, True])
def test_chunks_end_inside_characters(emulator, stream):
    emulator.script({"text": "Grüße, 世界.", "fault": "split-characters"})
    body = json.dumps(
        {"model": MODEL, "max_tokens": 99, "messages": [user("Go.")], "stream": stream}
    )
    address, reads = urlsplit(emulator.url), []
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(
            f"POST /v1/messages HTTP/1.1\r\nhost: {address.netloc}\r\nconnection: close\r\n"
            f"x-api-key: {emulator.api_key}\r\nanthropic-version: 2023-06-01\r\n"
            f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
        )
        while data := connection.recv(65536):
            reads.append(data)
    whole = b"".join(reads)
    # A stream's framing shows each cut. A JSON body has none, and a busy reader may miss the pause.
    assert b"Gr\xc3\r\n" in whole if stream else "Grüße, 世界.".encode() in whole
    assert text_in(message_of(post(emulator, stream=stream))) == "Grüße, 世界."


def test_an_outage_outlasts_retries_and_ends_with_the_next_message(emulator):
    emulator.script(HELLO)
    emulator.fault("outage")
    create = emulator.client(max_retries=6).messages.create
    with pytest.raises(anthropic.OverloadedError):
        create(model=MODEL, max_tokens=99, messages=[user("Go.")])
    assert faults_of(emulator) == ["outage"] * 7
    assert [post(emulator, messages=[user("Again.")]).status_code for _ in range(2)] == [200, 200]
    emulator.check()


def test_an_outage_ends_when_time_has_passed(emulator):
    emulator.script(HELLO)
    emulator.fault("outage")
    assert post(emulator).status_code == 529
    emulator.advance(60)
    assert post(emulator).status_code == 200


@pytest.mark.parametrize("is_queued_first", [True, False])
def test_a_user_who_returns_finds_only_their_own_container_gone(emulator, is_queued_first):
    emulator.script({"bash": "true"}, HELLO, HELLO)
    other, chat = Chat(emulator, "Mine.", tools=[CODE]), Chat(emulator, tools=[CODE])
    other.send()
    other.send(user("More."))
    if is_queued_first:
        emulator.fault("user-returns", at=1)
    expires_at = chat.send()["container"]["expires_at"]
    if not is_queued_first:
        emulator.fault("user-returns")
    now = emulator._send("POST", "clock", {"advance_seconds": 0})["now"]
    assert (expires_at <= now) == is_queued_first
    assert error_of(chat.post(user("Back.")), 404).startswith("Container not found")
    assert post(emulator, tools=[CODE], container=other.body["container"]).status_code == 200
    emulator.check()


def test_a_user_who_returns_finds_the_thread_gone(emulator):
    emulator.script(HELLO | {"fault": "user-returns"}, HELLO)
    first = message_of(post(emulator, betas=[THREADS], thread={"type": "create"}))
    thread = {"type": "continue", "previous_message_id": first["id"]}
    refusal = post(emulator, betas=[THREADS], thread=thread).json()
    assert refusal["error"]["details"]["error_code"] == "thread_not_found"


@pytest.mark.anyio
async def test_an_interrupted_response_is_held_until_the_client_leaves(emulator):
    emulator.script(HELLO)
    emulator.fault("interrupt")
    async with emulator.async_client() as client:
        create = client.messages.create
        waiting = asyncio.create_task(create(model=MODEL, max_tokens=99, messages=[user("Go.")]))
        while not faults_of(emulator):  # noqa: ASYNC110 - the server is another process
            await asyncio.sleep(0.01)
        assert not (await asyncio.wait([waiting], timeout=0.3))[0]
        waiting.cancel()
        message = await create(model=MODEL, max_tokens=99, messages=[user("Again.")])
    assert message.content[0].text == HELLO["text"]
    emulator.check()


@pytest.mark.parametrize("outcome", ["errored", "expired"])
def test_one_line_of_a_batch_fails(emulator, outcome):
    emulator.script(HELLO)
    for fault in (f"batch-{outcome}@2", "batch-overloaded", "batch-overloaded@3"):
        emulator.fault(fault)
    batches = emulator.client().messages.batches
    params = {"model": MODEL, "max_tokens": 99, "messages": [user("Go.")]}
    batch = batches.create(requests=[{"custom_id": name, "params": params} for name in "abc"])
    emulator.advance(60)
    lines = {line.custom_id: line.result.type for line in batches.results(batch.id)}
    assert lines == {"a": "succeeded", "b": outcome, "c": "succeeded"}
    assert faults_of(emulator).count("batch-overloaded") == 2
    emulator.check()


def test_faults_that_reshape_one_response_combine(emulator):
    emulator.script(HELLO)
    for fault in (
        "pings",
        "new-event",
        "new-field",
        "thinking",
        "redacted-thinking",
        "tiny-deltas",
    ):
        emulator.fault(fault)
    body = post(emulator, stream=True, thinking={"type": "adaptive"}).text
    assert body.count("event: ping") > body.count("text_delta") == len(HELLO["text"])
    for sign in ("event: added_later", '"added_later":{', "redacted_thinking", "thinking_delta"):
        assert sign in body


SPARED = [
    name for name in FAULT_NAMES if Fault(type=name).variation.at is not PointKind.BATCH_ROUTE
]


def test_a_request_that_only_warms_the_cache_uses_up_no_fault(emulator):
    for name in SPARED:
        emulator.fault(name)
    assert message_of(post(emulator, max_tokens=0))["content"] == []
    assert faults_of(emulator) == []


@pytest.mark.parametrize("fault", ["slow", "new-field", "interrupt"])
def test_a_batch_uses_up_no_fault_that_it_cannot_show(emulator, fault):
    emulator.script(HELLO)
    emulator.fault(fault)
    params = {"model": MODEL, "max_tokens": 99, "messages": [user("Go.")]}
    emulator.client().messages.batches.create(requests=[{"custom_id": "a", "params": params}])
    emulator.advance(60)
    assert [problem.kind for problem in emulator.verify().problems] == ["fault_not_fired"]


def test_a_slow_stream_has_pings_while_it_waits(workspace):
    emulator = workspace(ping_interval=0.2)
    emulator.script(HELLO)
    emulator.fault("slow", delay=60)
    body = {"model": MODEL, "max_tokens": 99, "messages": [user("Go.")], "stream": True}
    headers = {"x-api-key": emulator.api_key, "anthropic-version": "2023-06-01"}
    url, began = f"{emulator.url}/v1/messages", time.monotonic()
    with httpx2.stream(
        "POST", url, json=body, headers=headers, timeout=50, trust_env=False
    ) as sent:
        assert next(sent.iter_lines()) == "event: ping"
    assert time.monotonic() - began < 50


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("thread-expired", "before any step"),
        ("outage", "before any step"),
        ("batch-errored", "before any step"),
        ("pings@2", "takes no place"),
        ("many-at-once", "calls a tool"),
    ],
)
def test_a_step_refuses_a_fault_that_could_never_fire_in_it(emulator, fault, complaint):
    with pytest.raises(EmulatorError, match=complaint):
        emulator.script(HELLO | {"fault": fault})
