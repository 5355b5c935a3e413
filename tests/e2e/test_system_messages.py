"""System messages and tool changes in mid-conversation."""

import pytest
from anthropic import beta_tool

from tests.support.agents import (
    CODE,
    Chat,
    calls_in,
    direct_tool,
    error_of,
    text_in,
    tool,
    user,
)
from tests.support.context import INLINE_TOOLS, NEW_MODEL, addition, definition, removal, system
from tests.support.upstream import says

LONG = "Mind the tide. " * 500
ASK = {"call": {"name": "ask"}}
DONE = {"text": "Done."}


def chat_with(emulator, *tools, **body):
    body = {"model": NEW_MODEL, "betas": [INLINE_TOOLS], **body}
    return Chat(emulator, tools=list(tools), **body)


def offered(emulator):
    """The tools that the model knew of in each pass."""
    return [entry["tools"] for entry in emulator.journal() if entry["kind"] == "pass"]


@pytest.mark.parametrize(("clear_at", "lasts"), [("never", True), ("next_user_message", False)])
def test_a_system_message_counts_until_it_is_cleared(emulator, clear_at, lasts):
    emulator.script(ASK, DONE)
    chat = chat_with(emulator, direct_tool(), betas=["mid-conversation-system-clear-at-2026-08-21"])
    assert chat.send(system(LONG, clear_at=clear_at))["usage"]["input_tokens"] > 2000
    assert (chat.answer()["usage"]["input_tokens"] > 2000) == lasts
    emulator.check()


def test_a_message_that_only_sets_the_effort_may_go_anywhere(emulator):
    emulator.script(ASK, DONE)
    effort = system([], output_config={"effort": "low"})
    body = {"betas": ["per-turn-control-2026-07-01"], "messages": [effort, user("Go.")]}
    chat = chat_with(emulator, direct_tool(), model="claude-opus-5", **body)
    chat.send()
    assert text_in(chat.send(effort, chat.results())) == "Done."


def test_tools_come_and_go(emulator):
    emulator.script(*[DONE] * 4)
    chat = chat_with(emulator, direct_tool(), direct_tool("tides", defer_loading=True))
    chat.send()
    for changes in (
        [addition("tides"), definition(direct_tool("moon"))],
        [removal("ask"), removal("moon")],
        [addition("moon")],
    ):
        chat.send(user("More."), system(changes))
    assert offered(emulator) == [["ask"], ["ask", "tides", "moon"], ["tides"], ["tides", "moon"]]
    assert [
        entry["changes"] for entry in emulator.journal() if entry["kind"] == "tool_changes"
    ] == [
        [{"added": "tides"}, {"added": "moon"}],
        [{"removed": "ask"}, {"removed": "moon"}],
        [{"added": "moon"}],
    ]


def test_a_script_cannot_call_a_tool_that_was_removed(emulator):
    emulator.script(ASK)
    response = chat_with(emulator, direct_tool()).post(system([removal("ask")]))
    assert "it calls `ask`, but the request offers no tools" in error_of(response, 422)


def test_a_definition_in_a_message_is_held_to_the_rules_of_tools(emulator):
    broken = definition(tool(strict=True))
    assert "strict" in error_of(chat_with(emulator, CODE).post(system([broken])))


def test_a_tool_that_was_found_may_be_removed(emulator):
    emulator.script({"tool_search": "tides"}, DONE, DONE)
    search = {"type": "tool_search_tool_bm25", "name": "tool_search_tool_bm25"}
    chat = chat_with(emulator, search, direct_tool("tides", defer_loading=True))
    chat.send(), chat.send(user("More."), system([removal("tides")]))
    assert offered(emulator)[1:] == [[search["name"], "tides"], [search["name"]]]


def test_code_can_call_an_added_tool_and_outlasts_its_removal(emulator):
    emulator.script({"code": "print(await lookup({}))"}, {"text": "{{ stdout }}"})
    chat = chat_with(emulator, direct_tool())
    chat.send(system([definition(tool())]))
    assert text_in(chat.send(chat.results("High."), system([removal("lookup")]))) == "High.\n"


def test_mcp_tools_are_removed_and_added_by_reference(emulator):
    def change(kind, **name):
        reference = "mcp_tool_reference" if name else "mcp_toolset_reference"
        return {"type": kind, "tool": {"type": reference, "server_name": "port", **name}}

    emulator.script(
        *[DONE] * 4, mcp={"port": [{"name": name, "result": "-"} for name in ("tide", "wind")]}
    )
    chat = chat_with(
        emulator,
        mcp_servers=[{"type": "url", "name": "port", "url": "https://port.example"}],
        betas=[INLINE_TOOLS, "mcp-client-2026-09-15"],
    )
    for block in (
        definition({"type": "mcp_toolset", "mcp_server_name": "port"}),
        change("tool_removal", name="tide"),
        change("tool_removal"),
        change("tool_addition", name="tide"),
    ):
        chat.send(user("More."), system([block]))
    assert offered(emulator) == [["port_tide", "port_wind"], ["port_wind"], [], ["port_tide"]]


def test_a_change_keeps_the_prompt_cache_and_earlier_thinking(emulator):
    emulator.script({"thinking": "Hmm."} | DONE, DONE)
    marker = {"type": "ephemeral"}
    chat = chat_with(
        emulator, direct_tool(), model="claude-opus-5-5", system=LONG, cache_control=marker
    )
    written = chat.send()["usage"]["cache_creation_input_tokens"]
    changes = system([definition(direct_tool("moon")), removal("ask")])
    assert chat.send(user("More."), changes)["usage"]["cache_read_input_tokens"] == written


def test_the_improviser_calls_what_is_on_offer(improviser):
    chat = chat_with(improviser, direct_tool("get_tide"))
    message = chat.send(system([removal("get_tide"), definition(direct_tool("get_moon"))]))
    assert [call["name"] for call in calls_in(message)] == ["get_moon"]


def test_an_upstream_gets_the_text_and_the_tools_on_offer(live, upstream):
    upstream.will(says("Done."))
    changes = [
        {"type": "text", "text": "Be brief."},
        removal("ask"),
        definition(direct_tool("sun")),
    ]
    chat_with(live, direct_tool()).send(system(changes))
    [body] = upstream.bodies
    assert [each["name"] for each in body["tools"]] == ["sun"]
    assert [block["text"] for block in body["messages"][0]["content"]] == ["Go.", "Be brief."]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("options", [{}, {"thread": False}])
def test_the_tool_runner_adds_and_removes_tools(emulator, stream, options):
    @beta_tool
    def tide() -> str:
        """Gets the tide."""
        runner.add_tools(moon)
        runner.remove_tools(tide)
        return "High."

    @beta_tool
    def moon() -> str:
        """Gets the moon."""
        return "Full."

    emulator.script({"call": {"name": "tide"}}, {"call": {"name": "moon"}}, DONE)
    runner = emulator.client().beta.messages.tool_runner(
        model=NEW_MODEL,
        max_tokens=999,
        messages=[user("Go.")],
        tools=[tide],
        betas=[INLINE_TOOLS],
        stream=stream,
        **options,
    )
    assert runner.until_done().content[0].text == "Done."
    assert offered(emulator) == [["tide"], ["moon"], ["moon"]]
    emulator.check()
