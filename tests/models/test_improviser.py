"""The improviser, against agents that have no script."""

import json

import pytest
from anthropic import beta_tool

from tests.support.agents import (
    CODE,
    MODEL,
    Chat,
    assistant,
    calls_in,
    direct_tool,
    error_of,
    message_of,
    post,
    text_in,
    tool,
    types_of,
    user,
)

REGEX = {"type": "tool_search_tool_regex", "name": "tool_search_tool_regex"}
BM25 = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}
IMPOSSIBLE = {"type": "object", "properties": {"key": False}, "required": ["key"]}


def called(emulator):
    return [(call.name, call.from_code) for call in emulator.calls]


def test_the_tool_runner_gets_calls_from_code_direct_calls_and_a_summary(improviser):
    @beta_tool(allowed_callers=[CODE["type"]])
    def count_orders(site: str, days: int) -> str:
        """Counts orders."""
        return f"{days * 100} orders at {site}"

    @beta_tool
    def notify(urgent: bool) -> str:
        """Tells the team."""
        return "team told"

    runner = improviser.client().beta.messages.tool_runner(
        model=MODEL, max_tokens=2000, messages=[user("Hi")], tools=[CODE, count_orders, notify]
    )
    summary = runner.until_done().content[-1].text
    assert called(improviser) == [("count_orders", True)] * 3 + [("notify", False)]
    assert summary.startswith("[synthetic]")
    assert "300 orders at example-3" in summary
    assert "team told" in summary
    improviser.check()


@pytest.mark.parametrize("stream", [False, True])
def test_calls_come_in_sequence_then_gathered_with_the_tools_examples(improviser, stream):
    examples = [{"key": "oslo"}, {"key": "lima"}]
    chat = Chat(improviser, tools=[tool("a", input_examples=examples), tool("b")], stream=stream)
    rounds = [calls_in(chat.send()), calls_in(chat.answer()), calls_in(chat.answer())]
    assert [[call["name"] for call in each] for each in rounds] == [["a"], ["b"], ["a", "b"]]
    assert [rounds[0][0]["input"], rounds[2][0]["input"]] == examples
    assert chat.answer()["stop_reason"] == "end_turn"


def test_the_same_request_gets_the_same_code_and_each_turn_starts_afresh(improviser):
    chat = Chat(improviser, tools=[tool()])
    chat.finish()
    chat.send(user("Again."))
    chat.finish()
    Chat(improviser, tools=[tool()]).finish()
    first, *others = [execution.code for execution in improviser.executions]
    assert others == [first, first]


def test_a_script_that_matches_comes_first(improviser):
    improviser.script({"text": "Scripted."}, match={"user": "script"})
    assert text_in(Chat(improviser, "Use the script.").send()) == "Scripted."
    assert text_in(Chat(improviser, "Anything else.").send()).startswith("[synthetic]")


def test_what_a_request_says_stays_text(improviser):
    sneaky = "'}); print('ran') # \"\"\"\n\\{{ 7 * 7 }}\u2028\0"
    names = ["print", "gather", "result", "results", "class", "get-it", "get_it", "3d", "asyncio"]
    tools = [tool(name, description=sneaky, input_examples=[{sneaky: sneaky}]) for name in names]
    Chat(improviser, sneaky, tools=tools).finish()
    [execution] = improviser.executions
    assert (execution.return_code, execution.stderr) == (0, "")
    assert "ran" not in execution.stdout
    assert [(call.name, call.input) for call in improviser.calls] == [
        (name, {sneaky: sneaky}) for name in names * 2
    ]


@pytest.mark.parametrize("search", [REGEX, BM25], ids=["regex", "bm25"])
def test_deferred_tools_are_found_and_those_nearest_the_request_called(improviser, search):
    others = [direct_tool(f"filler{n}", defer_loading=True) for n in range(30)]
    wanted = tool("refund", description="Returns money.", defer_loading=True)
    chat = Chat(improviser, "I want my money back", tools=[search, CODE, *others, wanted])
    assert types_of(chat.send())[1:3] == ["server_tool_use", "tool_search_tool_result"]
    chat.finish()
    assert called(improviser)[:4] == [("refund", True)] * 3 + [("filler0", False)]


@pytest.mark.parametrize("lead", ["Run this:\n", "Run this: "])
def test_a_fenced_block_is_run_as_it_is(improviser, lead):
    prompt = f"{lead}```python\nprint(int(await lookup({{'key': 'k'}})) * 2)\n```\nThanks."
    final = Chat(improviser, prompt, tools=[tool(), direct_tool()]).finish("21")
    assert improviser.stdout == "42\n"
    assert called(improviser) == [("lookup", True)]
    assert "42" in text_in(final)
    assert "no code execution tool" in text_in(Chat(improviser, prompt).send())


def test_tools_that_anthropic_defines_only_look(improviser):
    tools = [
        {"type": "bash_20250124", "name": "bash", "input_examples": [{"command": "rm -r ."}]},
        {"type": "memory_20250818", "name": "memory"},
        {"type": "web_search_20260209", "name": "web_search"},
    ]
    Chat(improviser, tools=tools).finish()
    assert [call.input["command"] for call in improviser.calls] == ["pwd", "view"]
    assert improviser.stdout.startswith("web_search: []")


def test_tool_choice_is_honoured(improviser):
    def first(**choice):
        tools = [direct_tool("a"), direct_tool("b")]
        message = message_of(post(improviser, tools=tools, tool_choice=choice))
        return [block.get("name", block["type"]) for block in message["content"]]

    assert first(type="none") == ["text"]
    assert first(type="auto") == ["text", "a", "b"]
    assert first(type="any") == ["a", "b"]
    assert first(type="any", disable_parallel_tool_use=True) == ["a"]
    assert first(type="tool", name="b") == ["b"]


def keeps_everything(messages):
    return messages


def keeps_the_last_exchange(messages):
    return [messages[0], *messages[1:][-2:]]


@pytest.mark.parametrize("trim", [keeps_everything, keeps_the_last_exchange])
@pytest.mark.parametrize(
    "choice",
    [
        {"type": "any"},
        {"type": "tool", "name": "a"},
        {"type": "auto", "disable_parallel_tool_use": True},
    ],
    ids=["any", "tool", "one-at-a-time"],
)
def test_the_turn_ends_whatever_the_agent_forces_or_forgets(improviser, choice, trim):
    chat = Chat(improviser, tools=[direct_tool(name) for name in "abc"], tool_choice=choice)
    chat.send()
    for _ in range(14):
        if calls_in(chat.last):
            chat.body["messages"] = trim([*chat.body["messages"], chat.results()])
            chat.send()
    assert chat.last["stop_reason"] == "end_turn"
    assert len(improviser.calls) >= 3


def test_a_late_turn_of_a_trimmed_chat_is_as_full_as_the_first(improviser):
    chat = Chat(improviser, tools=[direct_tool(name) for name in "abcd"], messages=[])
    chat.body["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
    for _ in range(5):
        chat.body["messages"] = chat.body["messages"][-10:]  # The turn before.
        chat.send(user("More."))
        chat.finish()
    assert [call.name for call in improviser.calls] == [*"abcd"] * 5


def test_the_turn_ends_for_an_agent_that_gives_results_as_prose(improviser):
    first = message_of(post(improviser, tools=[direct_tool()]))
    history = [user("Go."), assistant(text_in(first)), user("ask said: ok")]
    second = message_of(post(improviser, tools=[direct_tool()], messages=history))
    assert (first["stop_reason"], second["stop_reason"]) == ("tool_use", "end_turn")


def test_a_tool_with_no_valid_input_is_named_and_never_called(improviser):
    tools = [direct_tool("hard", input_schema=IMPOSSIBLE)]
    assert "No valid input was found for hard" in text_in(Chat(improviser, tools=tools).send())
    forced = post(improviser, tools=tools, tool_choice={"type": "tool", "name": "hard"})
    assert "input_examples" in error_of(forced, 422)


def test_structured_output_fits_its_schema_and_thinking_can_be_sent_back(improviser):
    schema = {
        "type": "object",
        "properties": {"score": {"const": 7}},
        "additionalProperties": False,
    }
    chat = Chat(
        improviser,
        model="claude-opus-5-6",
        tools=[direct_tool()],
        thinking={"type": "adaptive"},
        output_config={"format": {"type": "json_schema", "schema": schema}},
    )
    assert types_of(chat.send())[0] == "thinking"
    assert json.loads(text_in(chat.finish())) == {"score": 7}
