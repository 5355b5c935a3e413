"""Programmatic tool calling on the wire: shapes, refusals and repeats."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import (
    CODE,
    Chat,
    assistant,
    calls_in,
    direct_tool,
    error_of,
    events_of,
    message_of,
    result,
    results_in,
    text_in,
    tool,
    types_of,
    user,
)

TWO_CALLS = "a = await lookup({'key': 1})\nb = await lookup({'key': 2})\nprint(a, b)"
ID = "_01[1-9A-HJ-NP-Za-km-z]{22}"


@pytest.fixture
def chat(emulator):
    emulator.script({"text": "Looking.", "code": TWO_CALLS}, {"text": "Got {{ stdout }}"})
    return Chat(emulator, tools=[CODE, tool()])


def test_first_response(chat):
    response = chat.post()
    message = message_of(response)
    _, code, call = message["content"]
    assert code == {
        "type": "server_tool_use",
        "id": code["id"],
        "name": "code_execution",
        "input": {"code": TWO_CALLS},
    }
    assert call["caller"] == {"type": "code_execution_20260120", "tool_id": code["id"]}
    assert message["stop_reason"] == "tool_use"
    assert message["usage"]["server_tool_use"] == {
        "web_search_requests": 0,
        "web_fetch_requests": 0,
    }
    ids = {
        "msg": message["id"],
        "srvtoolu": code["id"],
        "toolu": call["id"],
        "container": message["container"]["id"],
        "req": response.headers["request-id"],
    }
    for prefix, value in ids.items():
        assert re.fullmatch(prefix + ID, value)
    assert re.fullmatch(r".*T.*\.\d{6}Z", message["container"]["expires_at"])
    assert int(response.headers["anthropic-ratelimit-requests-remaining"]) > 0


def test_first_stream_sends_the_call_whole_and_the_container_last(chat):
    events = events_of(chat.post(stream=True))
    assert events[0]["message"]["container"] is None
    start, stop, delta, _ = events[-4:]
    assert start["content_block"]["input"] == {"key": 1}
    assert stop == {"type": "content_block_stop", "index": 2}
    assert delta["delta"]["container"]["id"].startswith("container_")


def test_pausing_again_is_two_events_with_no_usage(chat):
    first = chat.send()
    start, stop = events_of(chat.post(chat.results(), stream=True))
    again = start["message"]
    assert stop == {"type": "message_stop"}
    assert [(block["input"], block["caller"]) for block in again["content"]] == [
        ({"key": 2}, calls_in(first)[0]["caller"])
    ]
    assert again["stop_reason"] == "tool_use"
    assert again["container"]["id"] == first["container"]["id"]
    assert again["container"]["expires_at"] > first["container"]["expires_at"]
    assert again["usage"] == {
        "input_tokens": 0,
        "output_tokens": 0,
        "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    }


def test_the_last_response_opens_with_the_result(chat):
    chat.send()
    chat.answer("x")
    last = chat.answer([{"type": "text", "text": "y"}], stream=True)
    assert types_of(last) == ["code_execution_tool_result", "text"]
    assert results_in(last) == [
        {
            "type": "code_execution_result",
            "stdout": "x y\n",
            "stderr": "",
            "return_code": 0,
            "content": [],
            "abort_reason": None,
        }
    ]
    assert last["container"]["id"] == chat.body["container"]


def test_an_error_result_reaches_the_code_as_text(chat):
    chat.send()
    chat.send(user([result(calls_in(chat.last)[0], "boom", is_error=True)]))
    assert text_in(chat.finish()) == "Got boom ok\n"


def test_pings_keep_a_long_execution_alive(workspace):
    emulator = workspace(ping_interval=0.1)
    emulator.script({"code": "import time\nawait lookup({})\ntime.sleep(0.4)"}, {"text": "Done."})
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    kinds = [event["type"] for event in events_of(chat.post(chat.results(), stream=True))]
    assert kinds[0] == "ping"
    assert kinds[-1] == "message_stop"


@pytest.mark.parametrize(
    ("declared", "caller", "reported", "persists"),
    [
        (None, "code_execution_20250825", "code_execution_20250825", False),
        ("code_execution_20250825", "code_execution_20250825", "code_execution_20250825", False),
        (None, "code_execution_20260120", "code_execution_20260120", True),
        ("code_execution_20260521", "code_execution_20260521", "code_execution_20260120", True),
        ("code_execution_20260521", "code_execution_20260120", "code_execution_20260120", True),
    ],
)
def test_versions(emulator, declared, caller, reported, persists):
    emulator.script(
        {"code": "kept = await lookup({})\nopen('file', 'w').write('on disk')"},
        {"code": "print(open('file').read(), 'kept' in globals())"},
        {"text": "{{ stdout }}"},
    )
    code_tool = [{"type": declared, "name": "code_execution"}] if declared else []
    chat = Chat(emulator, tools=[*code_tool, tool(callers=[caller])])
    assert calls_in(chat.send())[0]["caller"]["type"] == reported
    assert text_in(chat.finish()) == f"on disk {persists}\n"


def test_only_tools_that_code_may_call_are_defined(emulator):
    emulator.script(
        {"code": "print(await get_x('k'), await class_({}), 'ask' in globals())"},
        {"text": "{{ stdout }}"},
    )
    chat = Chat(
        emulator,
        tools=[
            tool("get-x"),
            tool("class", callers=["direct", "code_execution_20260120"]),
            direct_tool(),
        ],
    )
    assert text_in(chat.finish("[1]")) == "[1] [1] False\n"
    assert [(call.name, call.input) for call in emulator.calls] == [
        ("get-x", {"key": "k"}),
        ("class", {}),
    ]


def test_thinking_direct_calls_and_many_user_turns(emulator):
    emulator.script(
        {"thinking": "Ask first.", "call": [{"name": "ask", "input": {"key": 1}}, {"name": "ask"}]},
        {"code": "total = 40"},
        {"text": "Ready."},
        {"code": "print(total + 2)"},
        {"text": "It is {{ stdout }}"},
    )
    chat = Chat(emulator, tools=[CODE, direct_tool()], stream=True)
    first = chat.send()
    assert types_of(first) == ["thinking", "tool_use", "tool_use"]
    assert calls_in(first)[0]["caller"] == {"type": "direct"}
    assert first["container"] is None
    assert text_in(chat.finish()) == "Ready."
    assert text_in(chat.send(user("And now?"))) == "It is 42\n"
    emulator.check()


def without_source(chat):
    chat.body["messages"][1] = assistant(calls_in(chat.last))
    return chat.post(chat.results())


def answer_with(**fields):
    return lambda chat: chat.post(user([result(calls_in(chat.last)[0], **fields)]))


IMAGE = {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}}
MISTAKES = {
    "container_id is required when there are pending tool uses": lambda chat: chat.post(
        chat.results(), container=...
    ),
    "programmatic tool calling, only tool_result blocks are allowed.": lambda chat: chat.post(
        chat.results(), user("Hurry.")
    ),
    "source tool `srvtoolu_": without_source,
    "called by code execution cannot have cache_control.": answer_with(
        cache_control={"type": "ephemeral"}
    ),
    "must be a string or text blocks": answer_with(content=[IMAGE]),
    "messages.1: `tool_use` ids were found without `tool_result` blocks": lambda chat: chat.post(
        user("Hello?")
    ),
    "messages.2.content.0: unexpected `tool_use_id` found in": lambda chat: chat.post(
        user([result({"id": "toolu_x"})])
    ),
    "but no `code_execution` tool was provided": lambda chat: chat.post(chat.results(), tools=...),
    "disable_parallel_tool_use: true cannot be used": lambda chat: chat.post(
        chat.results(), tool_choice={"type": "auto", "disable_parallel_tool_use": True}
    ),
}


@pytest.mark.parametrize("wording", MISTAKES)
def test_a_refused_resume_changes_nothing(chat, wording):
    chat.send()
    history = list(chat.body["messages"])
    assert wording in error_of(MISTAKES[wording](chat))
    chat.body["messages"] = history
    assert text_in(chat.finish()) == "Got ok ok\n"
    assert len(chat.emulator.executions) == 1
    refusal = next(entry for entry in chat.emulator.journal() if entry["kind"] == "error")
    assert refusal["rule"]
    assert refusal["hint"]


def test_with_one_rule_off_a_resume_needs_neither_caller_nor_container(workspace):
    emulator = workspace(allow=["container-required"])
    emulator.script({"code": TWO_CALLS}, {"text": "{{ stdout }}"})
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    while calls_in(chat.last):
        del calls_in(chat.last)[0]["caller"]
        chat.answer(container=...)
    assert text_in(chat.last) == "ok ok\n"


def test_a_resume_sent_twice_gets_the_same_answer_as_json_or_stream(chat):
    chat.send()
    for _ in range(2):
        first = message_of(chat.post(chat.results()))
        assert message_of(chat.post(chat.results(), stream=True)) == first
        assert chat.answer() == first
    assert len(chat.emulator.executions) == 1
    chat.emulator.check()


def test_two_resumes_at_once_run_the_code_once(emulator):
    emulator.script({"code": "import time\nawait lookup({})\ntime.sleep(0.1)"}, {"text": "Done."})
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: message_of(chat.post(chat.results())), range(4)))
    assert answers == [answers[0]] * 4
    assert len(emulator.executions) == 1


def test_a_resume_with_no_tokens_to_spend_still_resumes(chat):
    chat.send()
    assert calls_in(chat.answer(max_tokens=0))[0]["input"] == {"key": 2}
    assert types_of(chat.answer(max_tokens=0)) == ["code_execution_tool_result"]


def test_suspended_code_cannot_fork(chat):
    chat.send()
    message_of(chat.post(chat.results("one")))
    assert "already answered with other results" in error_of(chat.post(chat.results("two")), 422)


def test_a_resume_needs_its_own_container(chat):
    other = Chat(chat.emulator, tools=[tool()]).send()["container"]["id"]
    chat.send()
    assert "is not waiting for" in error_of(chat.post(chat.results(), container=other), 422)
    assert text_in(chat.finish()) == "Got ok ok\n"


def test_new_code_ends_a_cell_that_was_left_suspended(chat):
    chat.send()
    rolled_back = Chat(chat.emulator, tools=[tool()], container=chat.body["container"])
    assert text_in(rolled_back.finish()) == "Got ok ok\n"
    assert rolled_back.body["container"] == chat.body["container"]
    assert "is not waiting for" in error_of(chat.post(chat.results()), 422)


def test_a_step_that_fails_after_a_resume_does_not_lose_the_result(emulator):
    emulator.script(
        {"code": "print(await lookup({}))"},
        {"call": {"name": "ask", "input": {"q": "{{ stdout }}"}}},
    )
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    assert "it calls `ask`" in error_of(chat.post(chat.results("7")), 422)
    fixed = chat.answer("7", tools=[tool(), direct_tool()])
    assert types_of(fixed) == ["code_execution_tool_result", "tool_use"]
    assert calls_in(fixed)[0]["input"] == {"q": "7\n"}
    assert len(emulator.executions) == 1


def test_calls_that_wait_together_are_matched_by_id(emulator):
    code = "import asyncio\nprint(await asyncio.gather(*(lookup({'key': n}) for n in range(50))))"
    emulator.script({"code": code}, {"text": "{{ stdout }}"})
    chat = Chat(emulator, tools=[tool()])
    assert len(calls_in(chat.send())) == 50
    backwards = chat.results(lambda arguments: str(arguments["key"]))["content"][::-1]
    assert json.loads(text_in(chat.send(user(backwards))).replace("'", "")) == list(range(50))


@pytest.mark.parametrize(
    ("code", "return_code", "stderr"),
    [
        ("def f(:", 1, "SyntaxError"),
        ("import sys\nsys.exit(3)", 3, ""),
        ("\n1 / 0", 1, 'cell.py", line 2'),
        ("input()", 1, "EOFError"),
    ],
)
def test_failing_code_is_an_ordinary_result(on_each_sandbox, code, return_code, stderr):
    on_each_sandbox.script({"code": code}, {"text": "It gave {{ return_code }}."})
    message = Chat(on_each_sandbox, tools=[CODE]).send()
    assert stderr in results_in(message)[0]["stderr"]
    assert text_in(message) == f"It gave {return_code}."
