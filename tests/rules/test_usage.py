"""Usage, the prompt cache, limits on output, and `count_tokens`."""

import pytest

from tests.rules.cases import CALL, MARKER, said, text
from tests.rules.tool_cases import TOOL_SEARCH
from tests.support.agents import (
    CODE,
    MODEL,
    THREADS,
    Chat,
    direct_tool,
    error_of,
    events_of,
    message_of,
    post,
    result,
    text_in,
    tool,
    types_of,
    user,
)

LONG = "The tide comes in and the tide goes out. " * 250
ASK_TWICE = {"code": "for _ in 'ab': await lookup({})"}


def count(emulator, **body):
    response = post(emulator, path="/v1/messages/count_tokens", max_tokens=..., **body)
    assert list(response.json()) == ["input_tokens"]
    return response.json()["input_tokens"]


def cache_use(emulator, **body):
    """Tokens that were (written, read)."""
    usage = message_of(post(emulator, **body))["usage"]
    return usage["cache_creation_input_tokens"], usage["cache_read_input_tokens"]


@pytest.fixture
def talker(emulator):
    emulator.script(*[{"text": "One two three. Four five six."}] * 3)
    return emulator


def test_counting_agrees_with_the_call_and_needs_no_script(emulator):
    body = {"model": MODEL, "system": LONG, "tools": [direct_tool()], "messages": [user("Go.")]}
    counted = emulator.client().messages.count_tokens(**body).input_tokens
    emulator.script({"text": "Fine."})
    assert message_of(post(emulator, **body))["usage"]["input_tokens"] == counted > 2000


def test_counting_takes_no_fields_about_output(emulator):
    response = post(emulator, path="/v1/messages/count_tokens")
    assert error_of(response) == "max_tokens: Extra inputs are not permitted"


def test_a_re_pause_costs_nothing(emulator):
    emulator.script(ASK_TWICE, {"text": "Done."})
    chat = Chat(emulator, tools=[CODE, tool()])
    chat.send()
    assert chat.answer()["usage"] == {
        "input_tokens": 0,
        "output_tokens": 0,
        "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
    }


def test_results_are_counted_only_if_the_model_reads_them(emulator):
    def growth(step):
        emulator.script(step, {"text": "Done."}, name="only")
        tools = [CODE, tool(callers=["direct", CODE["type"]])]
        short, long = (Chat(emulator, tools=tools).finish(answer) for answer in ("ok", LONG))
        return long["usage"]["input_tokens"] - short["usage"]["input_tokens"]

    assert growth(ASK_TWICE) == 0
    assert growth({"call": {"name": "lookup"}}) > 1500


def test_usage_is_summed_over_passes_and_a_stream_opens_with_the_first(emulator):
    emulator.script({"code": "print(1)"}, {"code": "print(2)"}, {"text": "Done."})
    events = events_of(post(emulator, tools=[CODE], stream=True))
    passes = [entry["usage"] for entry in emulator.journal() if entry["kind"] == "pass"]
    assert len(passes) == 3
    assert events[0]["message"]["usage"]["input_tokens"] == passes[0]["input_tokens"]
    for field in ("input_tokens", "output_tokens"):
        assert events[-2]["usage"][field] == sum(usage[field] for usage in passes)


def test_a_deferred_tool_costs_nothing_until_it_is_found(emulator):
    def cost(query, *deferred):
        emulator.script({"tool_search": query}, {"text": "Done."}, name="only")
        return message_of(post(emulator, tools=[TOOL_SEARCH, *deferred]))["usage"]["input_tokens"]

    tides = direct_tool(description=LONG, defer_loading=True)
    assert cost("moon", tides) == cost("moon")
    assert cost("tide", tides) > cost("tide") + 1500


@pytest.mark.parametrize(
    "marked",
    [
        {"system": [text(LONG, **MARKER)]},
        {"tools": [direct_tool(description=LONG, **MARKER)]},
        {"messages": [user([text(LONG, **MARKER)])]},
        {"messages": said(CALL, then=[result(CALL, [text(LONG, **MARKER)])])},
        {"messages": [user(LONG)], **MARKER},
    ],
    ids=["system", "tool", "message", "inside a result", "automatic"],
)
def test_a_marked_prefix_is_written_then_read(talker, marked):
    usage = message_of(post(talker, **marked))["usage"]
    written = usage["cache_creation"]["ephemeral_5m_input_tokens"]
    assert usage["cache_creation_input_tokens"] == written > 1500
    assert usage["input_tokens"] + written == count(talker, **marked)
    assert cache_use(talker, **marked) == (0, written)


@pytest.mark.parametrize(("ttl", "seconds"), [("5m", 300), ("1h", 3600)])
def test_a_prefix_lasts_from_its_last_use(talker, ttl, seconds):
    system = [text(LONG, cache_control={"type": "ephemeral", "ttl": ttl})]
    usage = message_of(post(talker, system=system))["usage"]
    size = usage["cache_creation"][f"ephemeral_{ttl}_input_tokens"]
    for _ in range(2):
        talker.advance(seconds - 30)
        assert cache_use(talker, system=system) == (0, size)
    talker.advance(seconds + 1)
    assert cache_use(talker, system=system) == (size, 0)


@pytest.mark.parametrize("change", [{"model": "claude-opus-4-6"}, {"tools": [direct_tool()]}])
def test_a_change_before_the_marker_misses(talker, change):
    cache_use(talker, system=[text(LONG, **MARKER)])
    assert cache_use(talker, system=[text(LONG, **MARKER)], **change)[1] == 0


def test_short_or_unmarked_prompts_are_not_cached(talker):
    assert cache_use(talker, system=[text("Be brief.", **MARKER)]) == (0, 0)
    assert cache_use(talker, system=LONG) == (0, 0)


def test_a_moving_marker_reads_the_old_turns_and_writes_the_new(talker):
    chat = Chat(talker, LONG, **MARKER)
    first, second = chat.send()["usage"], chat.send(user("More."))["usage"]
    assert second["cache_read_input_tokens"] == first["cache_creation_input_tokens"]
    assert 0 < second["cache_creation_input_tokens"] < 50


def test_a_thread_keeps_reading_what_its_first_request_marked(talker):
    marked = [user([text(LONG, **MARKER)])]
    first = message_of(post(talker, betas=[THREADS], thread={"type": "create"}, messages=marked))
    thread = {"type": "continue", "previous_message_id": first["id"]}
    size = first["usage"]["cache_creation_input_tokens"]
    assert cache_use(talker, betas=[THREADS], thread=thread) == (0, size)


def test_no_output_tokens_only_warms_the_cache(talker):
    system = [text(LONG, **MARKER)]
    message = message_of(post(talker, system=system, max_tokens=0))
    assert (message["content"], message["stop_reason"]) == ([], "max_tokens")
    assert (
        cache_use(talker, system=system)[1] == message["usage"]["cache_creation_input_tokens"] > 0
    )


@pytest.mark.parametrize("stream", [False, True])
def test_max_tokens_cuts_text(emulator, stream):
    emulator.script({"text": LONG})
    message = message_of(post(emulator, max_tokens=20, stream=stream))
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", 20)
    assert LONG.startswith(text_in(message))
    assert 60 < len(text_in(message)) < 120


def test_code_that_max_tokens_cuts_does_not_run(emulator):
    emulator.script({"code": f"print({LONG!r})"})
    message = message_of(post(emulator, tools=[CODE], max_tokens=100))
    assert (types_of(message), message["stop_reason"]) == (["server_tool_use"], "max_tokens")
    assert emulator.executions == []


@pytest.mark.parametrize("stream", [False, True])
def test_the_earliest_stop_sequence_ends_the_turn(emulator, stream):
    emulator.script({"text": "One two three.", "call": {"name": "ask"}})
    body = {"stop_sequences": ["three", " two", "nine"], "tools": [direct_tool()], "stream": stream}
    message = message_of(post(emulator, **body))
    assert message["content"] == [text("One")]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", " two")


def test_max_tokens_wins_over_a_later_stop_sequence(emulator):
    emulator.script({"text": f"{LONG}END"})
    message = message_of(post(emulator, max_tokens=5, stop_sequences=["END"]))
    assert (message["stop_reason"], message["stop_sequence"]) == ("max_tokens", None)
