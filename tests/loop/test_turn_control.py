"""Pauses, mixed groups, Anthropic's client tools, and what is not emulated."""

import pytest

from ptc_emulator.wire.client_tools import CLIENT_TYPES
from tests.support.agents import (
    CODE,
    Chat,
    calls_in,
    direct_tool,
    error_of,
    post,
    result,
    send,
    text_in,
    tool,
    types_of,
    user,
)

BASH_RESULT = "bash_code_execution_tool_result"


@pytest.mark.parametrize("stream", [False, True])
def test_the_loop_pauses_between_the_eleventh_call_and_its_result(emulator, stream):
    emulator.script(*[{"bash": "echo -n x >> log; cat log"}] * 12, {"text": "{{ stdout }}"})
    chat = Chat(emulator, tools=[CODE], stream=stream)
    paused = chat.send()
    assert paused["stop_reason"] == "pause_turn"
    assert types_of(paused) == ["server_tool_use", BASH_RESULT] * 10 + ["server_tool_use"]
    assert "was found without a corresponding" in error_of(chat.post(user("Well?")))
    assert error_of(chat.post(tools=..., container=...)).endswith(
        "but no `bash_code_execution` tool was provided"
    )
    assert types_of(chat.send()) == [BASH_RESULT, "server_tool_use", BASH_RESULT, "text"]
    assert text_in(chat.last) == "x" * 12
    emulator.expect("refused_request", rule="server-call-unfinished")
    emulator.expect("refused_request", rule="server-tool-dropped")
    emulator.check()


def test_a_server_call_waits_for_the_client_call_in_its_group(emulator):
    emulator.script(
        {"call": {"name": "ask"}, "bash": "echo late"}, {"text": "{{ results[0] }} {{ stdout }}"}
    )
    chat = Chat(emulator, tools=[CODE, direct_tool()], stream=True)
    first = chat.send()
    assert (types_of(first), first["stop_reason"]) == (["tool_use", "server_tool_use"], "tool_use")
    assert "server_tool_use" not in first["usage"]
    assert emulator.executions == []
    assert "was found without a corresponding" in error_of(chat.post(chat.results(), user("And?")))
    second = chat.answer()
    assert (types_of(second), text_in(second)) == ([BASH_RESULT, "text"], "ok late\n")
    assert second["container"]["id"] == first["container"]["id"]


def test_calls_after_suspended_code_wait_for_it(emulator):
    step = {"code": "open('f', 'w').write(await lookup({}))", "bash": "cat f"}
    emulator.script(step, {"text": "{{ stdout }}"})
    assert text_in(Chat(emulator, tools=[tool()]).finish("written")) == "written"


@pytest.mark.parametrize(("tool_type", "name"), CLIENT_TYPES.items())
def test_a_script_can_call_each_version_of_a_client_tool(emulator, tool_type, name):
    display = {"display_width_px": 800, "display_height_px": 600} if name == "computer" else {}
    emulator.script(
        {"call": {"name": name, "input": {"command": "view"}}}, {"text": "{{ results[0] }}"}
    )
    definition = {"type": tool_type, "name": name, **display}
    chat = Chat(
        emulator, model="claude-opus-9", tools=[definition], betas=["computer-use-2025-11-24"]
    )
    assert [(call["name"], call["input"]) for call in calls_in(chat.send())] == [
        (name, {"command": "view"})
    ]
    assert text_in(chat.answer("seen")) == "seen"


@pytest.mark.parametrize("toolset", ["computer", "browser"])
def test_a_toolsets_calls_and_results_carry_its_name(emulator, toolset):
    emulator.script({"call": {"name": "screenshot"}}, {"text": "Done."})
    chat = Chat(emulator, model="claude-opus-5-5", tools=[{"type": f"{toolset}_toolset_20260801"}])
    (call,) = calls_in(chat.send())
    assert (call["name"], call["toolset_name"]) == ("screenshot", toolset)
    assert "toolset_name" in error_of(chat.post(chat.results()))
    assert text_in(chat.send(user([result(call, toolset_name=toolset)]))) == "Done."


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}]},
        {"tools": [{"type": "wait_20261101", "name": "wait"}]},
        {"path": "/v1/agents"},
    ],
)
def test_what_is_not_emulated_says_so(emulator, body):
    emulator.script({"text": "Hello."})
    message = error_of(post(emulator, **body), 422)
    assert message.startswith("ptc-emulator: ")
    assert "is not emulated" in message


def test_a_pending_advisor_call_is_not_emulated_either(workspace):
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "advisor", "input": {}}
    messages = [user("Go."), {"role": "assistant", "content": [call]}]
    response = post(workspace(allow="server-tool-dropped"), messages=messages)
    assert "the advisor tool is not emulated" in error_of(response, 422)


def test_a_doubled_path_is_explained(emulator):
    assert "base URL" in error_of(send(emulator, "POST", "/v1/v1/messages"), 404)
    assert "/v1/v1/messages" in emulator.timeline()
