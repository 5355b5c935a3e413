"""What a live model is sent, and what becomes of what it writes."""

import base64
import json
import re

import psutil
import pytest

from ptc_emulator import Emulator
from ptc_emulator.testkit.process import ServerProcess
from tests.support import upstream as support
from tests.support.agents import (
    CODE,
    THREADS,
    Chat,
    calls_in,
    direct_tool,
    error_of,
    message_of,
    post,
    results_in,
    text_in,
    tool,
    types_of,
    user,
)
from tests.support.upstream import (
    UPSTREAM_KEY,
    calls,
    closing,
    delta,
    ending,
    opening,
    says,
    start,
    text,
)

BM25 = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}
COUNT = "rows = await lookup({'key': 'oslo'})\nprint(len(rows))"


@pytest.mark.parametrize("stream", [False, True])
def test_a_second_emulator_as_the_model_gains_programmatic_calls(workspace, servers, stream):
    """It refuses a history that is malformed, or in which a signed thought's prefix has moved."""
    inner = workspace()
    outer = workspace(
        upstream=servers().url, upstream_key="inner", upstream_model="claude-opus-5-6"
    )
    inner.api_key = "inner"
    both = [{"name": "code_execution", "input": {"code": "print(rows[0])"}}, {"name": "ask"}]
    inner.script(
        {"thinking": "Count.", "call": {"name": "code_execution", "input": {"code": COUNT}}},
        {"thinking": "More.", "text": "{{ results[0] }} rows.", "call": both},
        {"thinking": "Done.", "text": "{{ results | join('/') }}"},
        {"text": "Bye."},
    )
    chat = Chat(outer, model="qwen3", tools=[tool(), direct_tool()], stream=stream)
    assert calls_in(chat.send())[0]["caller"]["type"] == CODE["type"]
    assert text_in(chat.answer("private rows")) == "12\n rows."
    assert text_in(chat.answer("yes")) == "p\n/yes"
    assert text_in(chat.send(user("Thanks."))) == "Bye."
    assert chat.last["model"] == "qwen3"
    assert "private" not in json.dumps(inner.journal(raw=True))
    outer.check()


def test_stubs_are_described_in_an_ordinary_code_tool(live, upstream):
    upstream.will(says("Hi."))
    stub = tool("get-rows", description="Reads rows.", input_examples=[{"key": "oslo"}])
    tools = [stub | {"cache_control": {"type": "ephemeral"}}, direct_tool()]
    betas = ["advanced-tool-use-2025-11-20", "interleaved-thinking-2025-05-14"]
    Chat(live, tools=tools, system="Be brief.", temperature=0, betas=betas).send()
    [body] = upstream.bodies
    offered = {each["name"]: each for each in body["tools"]}
    assert list(offered) == [
        "code_execution",
        "bash_code_execution",
        "text_editor_code_execution",
        "ask",
    ]
    assert offered["ask"].keys() == {"name", "description", "input_schema", "cache_control"}
    assert offered["code_execution"]["description"].endswith(
        "async def get_rows(args: dict) -> str\n"
        "    Reads rows.\n"
        '    args, as JSON Schema: {"type":"object","properties":{"key":{}}}\n'
        "    Example: await get_rows({'key': 'oslo'})"
    )
    assert (body["system"][0]["text"], body["temperature"]) == ("Be brief.", 0)
    assert upstream.headers[0]["anthropic-beta"] == betas[1]


def test_each_request_extends_the_last_even_when_a_search_finds_tools(live, upstream):
    upstream.will(
        calls(BM25["name"], {"query": "lookup ask"}),
        calls("code_execution", {"code": COUNT}),
        calls("call_found_tool", {"name": "ask", "input": {"key": 1}}),
        says("Done."),
        says("Bye."),
    )
    tools = [BM25, CODE, tool(defer_loading=True), direct_tool(defer_loading=True)]
    client, messages, extra = live.client(), [user("Go.")], {}
    while upstream.replies:
        message = client.messages.create(
            model="any", max_tokens=99, tools=tools, messages=messages, **extra
        )
        extra = {"container": message.container.id} if message.container else extra
        results = [answer_to(block) for block in message.content if block.type == "tool_use"]
        messages += [{"role": "assistant", "content": message.content}, user(results or "More.")]

    assert [(call.name, call.input) for call in live.calls] == [
        ("lookup", {"key": "oslo"}),
        ("ask", {"key": 1}),
    ]
    last = upstream.bodies[-1]
    for number, body in enumerate(upstream.bodies):
        assert json.dumps(body["tools"]) == json.dumps(last["tools"])
        assert json.dumps(body["messages"]) == json.dumps(last["messages"][: 2 * number + 1])
    found = last["messages"][2]["content"][0]["content"]
    assert "async def lookup(" in found
    assert '"name":"ask"' in found
    assert "lookup" not in json.dumps(last["tools"])
    assert "srvtoolu" not in json.dumps(last)


def answer_to(block):
    return {"type": "tool_result", "tool_use_id": block.id, "content": "ok"}


def test_a_thread_is_sent_as_its_whole_history(live, upstream):
    upstream.will(says("One."), says("Two."))
    first = message_of(post(live, betas=[THREADS], thread={"type": "create"}, system="Count."))
    thread = {"type": "continue", "previous_message_id": first["id"]}
    message_of(post(live, betas=[THREADS], thread=thread, messages=[user("Next.")]))
    body = upstream.bodies[1]
    assert [each["content"][0]["text"] for each in body["messages"]] == ["Go.", "One.", "Next."]
    assert body.keys() == {"model", "max_tokens", "messages", "system", "stream"}


def test_files_are_inlined_or_named(live, upstream):
    upstream.will(calls("bash_code_execution", {"command": "cat $INPUT_DIR/*; exit 3"}), says("Ok"))
    files = live.client().beta.files
    picture = files.upload(file=("a.png", b"\x89PNG pixels", "image/png")).id
    table = files.upload(file=("b.csv", b"1,2", "text/csv")).id
    content = [
        {"type": "image", "source": {"type": "file", "file_id": picture}},
        {"type": "container_upload", "file_id": table},
    ]
    Chat(live, content, tools=[CODE]).send()
    (image, upload), _, [result] = (each["content"] for each in upstream.bodies[1]["messages"])
    assert base64.b64decode(image["source"]["data"]) == b"\x89PNG pixels"
    assert "$INPUT_DIR/b.csv" in upload["text"]
    assert result["content"] == "1,2\n[exit code 3]"


def test_mcp_tools_are_ordinary_tools_too(live, upstream):
    upstream.will(calls("my_crm_find", {}), says("Down."))
    listed = [{"name": "find", "input_schema": {"type": "object"}}]
    message = Chat(
        live,
        betas=["mcp-client-2026-09-15"],
        mcp_servers=[{"type": "url", "name": "my crm", "url": "https://crm.example.com"}],
        tools=[{"type": "mcp_toolset", "mcp_server_name": "my crm", "tools": listed}],
    ).send()
    assert types_of(message) == ["mcp_tool_use", "mcp_tool_result", "text"]
    _, [call], [result] = (each["content"] for each in upstream.bodies[1]["messages"])
    assert (call["name"], call["id"][:6], result["is_error"]) == ("my_crm_find", "toolu_", True)


def test_a_forced_call_is_not_forced_again_once_a_server_tool_has_answered(live, upstream):
    upstream.will(calls("code_execution", {"code": "print(1)"}), says("One."))
    Chat(live, tools=[CODE], tool_choice={"type": "any"}).send()
    assert [body.get("tool_choice") for body in upstream.bodies] == [{"type": "any"}, None]


def test_usage_is_the_upstreams_summed_over_passes(live, upstream):
    code = support.call("code_execution", {"code": "print(1)"})
    upstream.will(
        [start(input_tokens=100, cache_creation_input_tokens=7), *code, *ending(output_tokens=20)],
        [start(cache_read_input_tokens=7), *text("."), *ending(input_tokens=30, output_tokens=1)],
    )
    usage = Chat(live, tools=[CODE], stream=True).send()["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (130, 21)
    assert (usage["cache_creation_input_tokens"], usage["cache_read_input_tokens"]) == (7, 7)


@pytest.mark.parametrize(
    ("reason", "sequence"),
    [("max_tokens", None), ("stop_sequence", "END"), ("schema_enforcement_failed", None)],
)
def test_the_upstream_decides_where_text_stops(live, upstream, reason, sequence):
    upstream.will([start(), *text("Far more than ", "one token"), *ending(reason, sequence)])
    message = Chat(live, max_tokens=1, stop_sequences=["END"]).send()
    assert text_in(message) == "Far more than one token"
    assert (message["stop_reason"], message["stop_sequence"]) == (reason, sequence)


@pytest.mark.parametrize("stream", [False, True])
def test_blocks_survive_blank_text_late_closing_and_foreign_signatures(live, upstream, stream):
    thought = [
        opening(0, type="thinking", thinking=""),
        delta(0, "thinking_delta", thinking="Hm."),
        delta(0, "signature_delta", signature="theirs"),
    ]
    unclosed = [*text("\n", " ", "Yes", " ", "sir", index=3)[:-1], *support.call("ask", "", 4)[:-1]]
    hidden = opening(1, type="redacted_thinking", data="x")
    upstream.will(
        [start(), *thought, hidden, *text("\n\n", index=2), *unclosed, closing(0), *ending()],
        says("Ok."),
    )
    chat = Chat(live, tools=[direct_tool()], stream=stream)
    message = chat.send()
    assert types_of(message) == ["thinking", "redacted_thinking", "text", "tool_use"]
    assert (text_in(message), message["stop_reason"]) == ("\n Yes sir", "tool_use")
    chat.answer()
    assert upstream.bodies[1]["messages"][1]["content"][:2] == [
        {"type": "thinking", "thinking": "Hm.", "signature": "theirs"},
        {"type": "redacted_thinking", "data": "x"},
    ]


@pytest.mark.parametrize("name", ["no such tool", "web_search", "lookup", "call_found_tool", ""])
def test_a_tool_that_was_not_offered_is_the_agents_to_refuse(live, upstream, name):
    upstream.will(calls(name, {"key": 1}), says("Sorry."))
    chat = Chat(live, tools=[tool()])
    assert calls_in(chat.send())[0]["caller"] == {"type": "direct"}
    assert text_in(chat.answer("Unknown tool.")) == "Sorry."


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("code_execution", '{"code": "print('),
        ("code_execution", '["print(1)"]'),
        ("code_execution", '{"code": 5}'),
        ("code_execution", '{"code": "\\ud800"}'),
        ("code_execution", '{"code":' + "[" * 400 + "]" * 400 + "}"),
        ("bash_code_execution", "{}"),
        ("text_editor_code_execution", '{"command": "view", "path": ["a"]}'),
        (BM25["name"], '{"query": "a", "limit": "many"}'),
        ("web_fetch", '{"url": "http://["}'),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_goes_back_to_the_model(live, upstream, name, source):
    upstream.will(calls(name, source), says("Sorry."), says("Bye."))
    fetch = {"type": "web_fetch_20250910", "name": "web_fetch"}
    chat = Chat(live, tools=[CODE, BM25, fetch])
    assert results_in(chat.send())[0]["error_code"] == "invalid_tool_input"
    [result] = upstream.bodies[1]["messages"][-1]["content"]
    assert result["is_error"]
    assert result["content"].startswith("invalid_tool_input")
    assert text_in(chat.send(user("Never mind."))) == "Bye."


def test_a_screen_is_beyond_a_plain_model(live):
    refused = post(live, model="claude-opus-5", tools=[{"type": "computer_toolset_20260801"}])
    assert "with --upstream, `computer_toolset_20260801` is not" in error_of(refused, 422)


def test_keys_stay_off_the_servers_command_line(upstream):
    server = ServerProcess(
        ["--upstream", upstream.url, "--upstream-key", UPSTREAM_KEY, "--client-key=ours"]
    )
    try:
        assert not re.search(f"{UPSTREAM_KEY}|ours", " ".join(psutil.Process(server.pid).cmdline()))
        with Emulator(server.url, api_key="theirs") as stranger:
            error_of(Chat(stranger).post(), 401)
    finally:
        server.stop()
