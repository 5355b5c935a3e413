"""Clearing old results and thinking, and the context window."""

import pytest

from tests.support.agents import (
    CODE,
    MODEL,
    Chat,
    direct_tool,
    events_of,
    message_of,
    post,
    text_in,
    tool,
    types_of,
    user,
)
from tests.support.context import CLEARING, edits
from tests.support.upstream import calls, says

ROWS = "a row of data " * 250
ASK = {"call": {"name": "ask", "input": {"key": "tides " * 50}}}
READ = {"call": {"name": "read"}}


def count_of(kind, value):
    return {"type": kind, "value": value}


def clearing(**options):
    edit = {"type": "clear_tool_uses_20250919", "trigger": count_of("tool_uses", 2)}
    return {"betas": [CLEARING], **edits(edit | options)}


def after_five_calls(emulator, **body):
    emulator.script(ASK, READ, ASK, ASK, ASK, {"text": "Done."}, name="only")
    chat = Chat(emulator, tools=[direct_tool(), direct_tool("read")], **body)
    chat.finish(ROWS)
    return chat


@pytest.mark.parametrize("stream", [False, True])
def test_old_results_are_cleared_from_the_model_s_input(emulator, stream):
    whole = after_five_calls(emulator).last
    cleared = after_five_calls(emulator, stream=stream, **clearing()).last
    saved = whole["usage"]["input_tokens"] - cleared["usage"]["input_tokens"]
    assert "context_management" not in whole
    assert cleared["context_management"]["applied_edits"] == [
        {"type": "clear_tool_uses_20250919", "cleared_tool_uses": 2, "cleared_input_tokens": saved}
    ]
    assert 1800 < saved < 2200
    entry = [entry for entry in emulator.journal() if entry["kind"] == "cleared"][-1]
    assert entry["edits"] == cleared["context_management"]["applied_edits"]
    emulator.check()


@pytest.mark.parametrize(
    ("options", "cleared"),
    [
        ({"keep": count_of("tool_uses", 0)}, 5),
        ({"keep": count_of("tool_uses", 9)}, None),
        ({"exclude_tools": ["read"]}, 1),
        ({"trigger": count_of("tool_uses", 5)}, None),
        ({"trigger": count_of("input_tokens", 4000)}, 2),
        ({"trigger": count_of("input_tokens", 9000)}, None),
        ({"clear_at_least": count_of("input_tokens", 1500)}, 2),
        ({"clear_at_least": count_of("input_tokens", 2500)}, None),
    ],
)
def test_the_options_decide_what_is_cleared(emulator, options, cleared):
    report = after_five_calls(emulator, **clearing(**options)).last["context_management"]
    assert [edit["cleared_tool_uses"] for edit in report["applied_edits"]] == [cleared] * bool(
        cleared
    )


def test_inputs_are_cleared_only_for_the_tools_named(emulator):
    kept, others, named, every = (
        after_five_calls(emulator, **clearing(clear_tool_inputs=inputs)).last["usage"]
        for inputs in (False, ["read"], ["ask"], True)
    )
    assert kept == others
    assert named == every
    assert named["input_tokens"] < kept["input_tokens"] - 50


def test_counting_gives_the_size_before_and_after(emulator):
    chat = after_five_calls(emulator, **clearing())
    body = {"model": MODEL, "tools": chat.body["tools"], "messages": chat.body["messages"][:-1]}
    count = emulator.client().beta.messages.count_tokens
    counted = count(**body, **clearing())
    assert counted.input_tokens == chat.last["usage"]["input_tokens"]
    assert counted.context_management.original_input_tokens == count(**body).input_tokens


def test_a_stream_reports_its_edits_beside_the_delta(emulator):
    emulator.script({"text": "Fine."})
    events = events_of(post(emulator, stream=True, **clearing()))
    assert events[0]["message"]["context_management"] is None
    assert events[-2]["context_management"] == {"applied_edits": []}


def test_what_only_code_read_neither_triggers_nor_is_cleared(emulator):
    emulator.script({"code": "for _ in range(5): await lookup({})"}, {"text": "Done."})
    last = Chat(emulator, tools=[CODE, tool()], **clearing()).finish(ROWS)
    assert last["context_management"] == {"applied_edits": []}


def test_results_are_cleared_inside_the_server_s_loop(emulator):
    emulator.script(*[{"code": "print('row ' * 1000)"}] * 4, {"text": "Done."})
    message = message_of(post(emulator, tools=[CODE], **clearing(keep=count_of("tool_uses", 1))))
    assert message["context_management"]["applied_edits"][0]["cleared_tool_uses"] == 3


def test_an_upstream_is_sent_placeholders(live, upstream):
    upstream.will(*[calls("ask", {"key": "tides"})] * 3, says("Done."))
    body = clearing(keep=count_of("tool_uses", 1), clear_tool_inputs=True)
    Chat(live, tools=[direct_tool()], **body).finish("Secret.")
    blocks = [message["content"][0] for message in upstream.bodies[-1]["messages"][1:]]
    assert [block["input"] for block in blocks[::2]] == [{}, {}, {"key": "tides"}]
    assert [block["content"] == "Secret." for block in blocks[1::2]] == [False, False, True]


@pytest.mark.parametrize(
    ("keep", "turns"),
    [(count_of("thinking_turns", 1), [2]), (count_of("thinking_turns", 3), []), ("all", [])],
)
def test_thinking_is_cleared_by_whole_turns(emulator, keep, turns):
    thought = {"thinking": "Hmm. " * 100}
    emulator.script(thought | ASK, *[thought | {"text": "Yes."}] * 4)
    edit = {"type": "clear_thinking_20251015", "keep": keep}
    body = {"betas": [CLEARING], "thinking": {"type": "adaptive"}, **edits(edit)}
    chat = Chat(emulator, tools=[direct_tool()], **body)
    chat.finish()
    for _ in range(3):
        applied = chat.send(user("More."))["context_management"]["applied_edits"]
    assert [edit["cleared_thinking_turns"] for edit in applied] == turns
    assert all(edit["cleared_input_tokens"] > 3 * 100 for edit in applied)


@pytest.fixture
def small_window(workspace):
    """Serves Opus 4.5 even once retired: no other model with a small window calls from code."""
    return workspace(allow="model-unknown")


def nearly_full(emulator, room, **body):
    """A request that leaves about so many tokens of a window of 200,000."""
    body = {"model": "claude-opus-4-5", **body}
    usage = message_of(post(emulator, **body, max_tokens=0))["usage"]
    words = (200_000 - room - usage["input_tokens"]) / 1.05
    return body | {"messages": [user("tide " * int(words))]}


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_fills_the_window_is_cut(small_window, stream):
    emulator = small_window
    body = nearly_full(emulator, 500)
    emulator.script({"text": ROWS})
    message = message_of(post(emulator, **body, stream=stream))
    assert message["stop_reason"] == "model_context_window_exceeded"
    assert message["usage"]["input_tokens"] + message["usage"]["output_tokens"] == 200_000
    assert ROWS.startswith(text_in(message))


@pytest.mark.parametrize("stream", [False, True])
def test_output_that_overflows_the_window_ends_the_server_s_loop(small_window, stream):
    emulator = small_window
    body = nearly_full(emulator, 500, tools=[CODE])
    steps = {"code": "print('row ' * 1000)"}, {"text": "Done."}
    emulator.script(*steps)
    message = message_of(post(emulator, **body, stream=stream))
    assert types_of(message) == ["server_tool_use", "code_execution_tool_result"]
    assert message["stop_reason"] == "model_context_window_exceeded"


def test_a_result_too_large_for_the_window_is_fine_if_only_code_reads_it(small_window):
    emulator = small_window

    def answered(step):
        emulator.script(step, {"text": "Done."}, name="only")
        tools = [CODE, tool(callers=["direct", CODE["type"]])]
        chat = Chat(emulator, model="claude-opus-4-5", tools=tools)
        chat.send()
        return chat.post(chat.results("tide " * 250_000)).status_code

    assert answered({"code": "print(len(await lookup({})))"}) == 200
    assert answered({"call": {"name": "lookup"}}) == 400


def test_clearing_brings_a_history_back_into_the_window(emulator):
    emulator.script(ASK, ASK, {"text": "Done."})
    body = clearing(trigger=count_of("input_tokens", 1), keep=count_of("tool_uses", 1))
    chat = Chat(emulator, model="claude-haiku-4-5", tools=[direct_tool()], **body)
    assert text_in(chat.finish("tide " * 150_000)) == "Done."
