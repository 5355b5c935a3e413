"""Tool search, deferred tools and input examples."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import (
    Chat,
    calls_in,
    direct_tool,
    error_of,
    message_of,
    post,
    result,
    results_in,
    text_in,
    tool,
    user,
)

REGEX = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
BM25 = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}


def deferred(name, description="", **properties):
    schema = {"type": "object", "properties": properties}
    return {**tool(name), "description": description, "input_schema": schema, "defer_loading": True}


CATALOG = [
    deferred("send_mail", "Sends a message, with the weather in its footer."),
    deferred("getWeather", "The forecast for a city.", city={"description": "Such as Oslo."}),
    deferred("convert", "Exchanges currencies.", money={"properties": {"iso_code": {}}}),
]


def search(emulator, variant, query, catalog=CATALOG):
    emulator.script({"tool_search": query}, {"text": "Done."}, name="only")
    (content,) = results_in(Chat(emulator, tools=[variant, *catalog], stream=True).send())
    return (
        [each["tool_name"] for each in content["tool_references"]]
        if "tool_references" in content
        else content
    )


@pytest.mark.parametrize(
    ("variant", "query", "found"),
    [
        (REGEX, "WEATHER", ["getWeather", "send_mail"]),
        (REGEX, "^get", ["getWeather"]),
        (REGEX, "oslo|iso_code", ["getWeather", "convert"]),
        (REGEX, {"query": ".", "limit": 2}, ["send_mail", "getWeather"]),
        (REGEX, "nothing", []),
        (BM25, "what is the weather", ["getWeather", "send_mail"]),
        (BM25, "currency exchange", ["convert"]),
        (BM25, 'iso" OR (', ["convert"]),
        (BM25, "?", []),
    ],
)
def test_search_covers_names_descriptions_and_arguments(emulator, variant, query, found):
    assert search(emulator, variant, query) == found


@pytest.mark.parametrize(
    ("variant", "query", "message"),
    [
        (
            REGEX,
            "a(",
            "Invalid regular expression pattern: missing ), unterminated subpattern at position 1",
        ),
        (REGEX, "a" * 201, "The pattern is longer than 200 characters"),
        (BM25, "a" * 501, "The query is longer than 500 characters"),
        (BM25, {"query": "a", "limit": 0}, "limit must be from 1 to 10000"),
    ],
)
def test_search_errors(emulator, variant, query, message):
    assert search(emulator, variant, query) == {
        "type": "tool_search_tool_result_error",
        "error_code": "invalid_tool_input",
        "error_message": message,
    }


def test_a_pathological_pattern_stalls_nothing(emulator):
    with ThreadPoolExecutor(1) as pool:
        stuck = pool.submit(search, emulator, REGEX, "(a+)+$", [deferred("x", "a" * 99 + "!")])
        while not any(entry["kind"] == "call" for entry in emulator.journal()):
            pass
        assert emulator.health()["status"] == "ok"
        assert not stuck.done()
        assert stuck.result()["error_code"] == "execution_time_exceeded"

    assert search(emulator, REGEX, "a+!$", [deferred("x", "a" * 99 + "!")]) == ["x"]


@pytest.mark.parametrize("variant", [REGEX, BM25])
def test_ten_thousand_tools(emulator, variant):
    catalog = [deferred(f"tool_{number}", f"Does job{number}x.") for number in range(10_000)]
    assert search(emulator, variant, "job7777x", catalog) == ["tool_7777"]
    assert len(search(emulator, variant, "does", catalog)) == 5


def test_a_deferred_tool_is_hidden_until_found(emulator):
    emulator.script(
        {"code": "print('convert' in globals())"},
        {"tool_search": "convert"},
        {"code": "print(await convert({}), 'send_mail' in globals())"},
        {"text": "{{ stdout }}"},
    )
    Chat(emulator, tools=[REGEX, *CATALOG]).finish()
    assert emulator.stdout == "False\nok False\n"
    passes = [entry for entry in emulator.journal() if entry["kind"] == "pass"]
    assert ["convert" in each["tools"] for each in passes] == [False, False, True, True]


def test_a_deferred_tool_costs_no_tokens_and_cannot_be_called(emulator):
    emulator.script({"text": "Hello."}, name="only")
    few, many = (
        message_of(post(emulator, tools=[REGEX, *tools]))["usage"]
        for tools in (CATALOG[:1], CATALOG)
    )
    assert few == many
    emulator.script({"call": {"name": "convert"}}, name="only")
    assert "deferred and has not been found" in error_of(
        post(emulator, tools=[REGEX, *CATALOG]), 422
    )


def test_a_clients_own_references_count(emulator):
    emulator.script(
        {"call": {"name": "ask"}}, {"code": "print(await convert({}))"}, {"text": "{{ stdout }}"}
    )
    chat = Chat(emulator, tools=[direct_tool(), *CATALOG])
    chat.send(
        user(
            [result(calls_in(chat.send())[0], [{"type": "tool_reference", "tool_name": "convert"}])]
        )
    )
    assert text_in(chat.finish()) == "ok\n"


def test_input_examples_are_checked_and_counted(emulator):
    def count(**fields):
        adder = direct_tool(**fields) | {"input_schema": {"type": "object", "required": ["x"]}}
        return post(emulator, path="/v1/messages/count_tokens", max_tokens=..., tools=[adder])

    assert count(input_examples=[{"x": 1}]).json()["input_tokens"] > count().json()["input_tokens"]
    assert "tools.0.custom.input_examples.1: " in error_of(count(input_examples=[{"x": 1}, {}]))
