"""Which script answers, which step comes next, and what a step says."""

import json

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from ptc_emulator import EmulatorError
from ptc_emulator.scripts.templates import TemplateProblem, literal, render_input, render_text
from ptc_emulator.wire import ids
from tests.support.agents import (
    CODE,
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


def says(emulator, **body):
    return text_in(message_of(post(emulator, **body)))


def test_the_script_with_most_conditions_wins(emulator):
    emulator.script({"text": "fallback"})
    emulator.script({"text": "orders"}, match={"user": "LATE orders"})
    emulator.script(
        {"text": "all"},
        match={"user": "orders", "system": "terse", "model": "sonnet", "tool": "ask"},
    )
    question = [user([{"type": "text", "text": "Any late Orders?"}])]
    assert says(emulator) == "fallback"
    assert says(emulator, messages=question) == "orders"
    assert says(emulator, messages=question, system="Be terse.", tools=[direct_tool()]) == "all"


def test_a_match_holds_however_its_text_was_typed(emulator):
    emulator.script({"text": "Found."}, match={"user": "cafe\u0301\u00a0menu\nplease"})
    assert says(emulator, messages=[user("The CAFÉ menu\r\nplease")]) == "Found."


def test_a_tie_names_both_scripts(emulator):
    emulator.script({"text": "a"}, name="first")
    emulator.script({"text": "b"}, name="second")
    assert "'first' and 'second' match equally well" in error_of(post(emulator), 422)


def test_a_script_that_has_the_whole_message_wins_a_tie(emulator):
    emulator.script({"text": "short"}, match={"user": "Go"})
    emulator.script({"text": "whole"}, match={"user": "Go on."})
    assert says(emulator, messages=[user("Go on.")]) == "whole"


def test_posted_scripts_beat_files(workspace, tmp_path):
    (tmp_path / "file.yaml").write_text("match: {user: go}\nsteps:\n  - text: from the file")
    emulator = workspace(scripts=tmp_path)
    assert says(emulator) == "from the file"
    emulator.script({"text": "posted"})
    assert says(emulator) == "posted"


def test_a_miss_names_the_nearest_script_and_why(emulator):
    assert "because there are none" in error_of(post(emulator), 422)
    emulator.script({"text": "a"}, name="weather", match={"user": "weather in Oslo"})
    emulator.script({"text": "b"}, name="late", match={"user": "late orders"})
    assert error_of(post(emulator, messages=[user("Any late order?")]), 422) == (
        "ptc-emulator: no script matches. The nearest is 'late', but match.user 'late orders' is "
        "not in the first user message, 'Any late order?'."
    )


@pytest.mark.parametrize("first_step", [{"text": "Hello."}, {"call": {"name": "ask"}}])
def test_a_conversation_keeps_its_version_of_a_script(emulator, first_step):
    emulator.script(first_step, {"text": "old"}, name="same")
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    emulator.script({"text": "new"}, name="same")
    assert text_in(chat.answer() if calls_in(chat.last) else chat.send(user("More."))) == "old"
    assert says(emulator) == "new"


def test_the_step_follows_from_the_history_even_when_trimmed(emulator):
    emulator.script(
        {"text": "1"}, {"call": {"name": "ask"}}, {"text": "3"}, {"text": "4"}, match={"user": "go"}
    )
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    chat.send(user("Next."))
    chat.answer()
    trimmed = [user("A summary."), *chat.body["messages"][3:], user("Next.")]
    assert [says(emulator, messages=trimmed) for _ in range(2)] == ["4", "4"]


def test_a_history_of_text_alone_skips_the_steps_that_it_dropped(emulator):
    emulator.script({"code": "1"}, {"text": "first turn"}, {"text": "second turn"})
    assert (
        says(emulator, messages=[user("Go."), assistant("first turn"), user("More.")])
        == "second turn"
    )


def test_a_prefill_is_continued_by_the_same_step(emulator):
    emulator.script({"text": '"a": 1}'})
    assert (
        says(emulator, model="claude-haiku-4-5", messages=[user("Go."), assistant("{")])
        == '"a": 1}'
    )


def test_past_the_last_step(emulator):
    emulator.script({"text": "Only."}, name="short")
    response = post(emulator, messages=[user("Go."), assistant("Only."), user("More.")])
    assert "'short' has 1 step(s), and this conversation needs step 2" in error_of(response, 422)


@pytest.mark.parametrize(
    ("step", "body", "complaint"),
    [
        ({"code": "1"}, {}, "it calls `code_execution`, but the request offers no tools"),
        ({"call": {"name": "aks"}}, {"tools": [direct_tool()]}, "the request offers ask"),
        (
            {"code": "1"},
            {"tools": [CODE], "tool_choice": {"type": "none"}},
            "tool_choice is `none`",
        ),
        ({"text": "{{ stdout }}"}, {}, "'stdout' is undefined"),
        (
            {"call": {"name": "ask", "input": {"a": "{{ results[0] }}"}}},
            {"tools": [direct_tool()]},
            "no element 0",
        ),
        ({"text": "{{ results.__class__.__mro__ }}"}, {}, "unsafe"),
    ],
)
def test_a_step_that_cannot_be_said_names_the_cause(emulator, step, body, complaint):
    emulator.script(step, name="faulty")
    message = error_of(post(emulator, **body), 422)
    assert message.startswith("ptc-emulator: script 'faulty', step 1: ")
    assert complaint in message


def test_templates_see_results_in_call_order_and_keep_types(emulator):
    emulator.script(
        {"call": [{"name": "ask", "input": {"n": 1}}, {"name": "ask", "input": {"n": 2}}]},
        {
            "call": {
                "name": "ask",
                "input": {"id": "{{ (results[1] | fromjson).id }}", "all": ["{{ results[0] }}!"]},
            }
        },
    )
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    answers = chat.results(lambda arguments: f'{{"id": {arguments["n"]}}}')["content"]
    assert calls_in(chat.send(user(answers[::-1])))[0]["input"] == {"id": 2, "all": ['{"id": 1}!']}


ORDER = {"results": ['{"items": [{"id": "é", "keys": null}], "total": 2}']}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("order.items", [{"id": "é", "keys": None}]),
        ("order.items | map(attribute='id')", ["é"]),
        ("order.items | selectattr('keys', 'none') | length", 1),
        ("order.items() | map('first')", ["items", "total"]),
        ("order.keys()", ["items", "total"]),
        ("order.values | default('none')", "none"),
        ("{'ids': order.items | map(attribute='id') | reverse}", {"ids": ["é"]}),
        ("'Got ' ~ order.items | join", 'Got {"id": "é", "keys": null}'),
        ("range(order.total)", [0, 1]),
        ("'Got ' ~ order.keys()[:1] ~ ['a'] ~ order.total", 'Got ["items"]["a"]2'),
        ("'Got ' ~ order | dictsort | last", 'Got ["total", 2]'),
        ("order.keys()[1:] | string", '["total"]'),
    ],
)
def test_templates_give_data_and_never_a_repr(expression, value):
    source = "{{ " + expression.replace("order", "(results[0] | fromjson)") + " }}"
    assert render_input({"a": source}, lambda: ORDER) == {"a": value}
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    assert render_text(source, lambda: ORDER) == text


@pytest.mark.parametrize(
    "expression",
    [
        *("(results[0] | fromjson).values", "results[0].strip", "'a' ~ results.count"),
        *("range", "'a' ~ range", "[nil]", "'a' ~ nil"),
    ],
)
def test_what_is_not_data_is_an_error(expression):
    for source in ("{{ %s }}", "It is {{ %s }}"):
        with pytest.raises(TemplateProblem, match=r"no attribute|a method|not data|undefined"):
            render_input({"a": source % expression}, lambda: ORDER)


def test_neither_code_nor_inserted_text_is_a_template(emulator):
    emulator.script({"code": "print('{{ 6 * 7 }}', await lookup({}))"}, {"text": "{# {{ stdout }}"})
    assert (
        text_in(Chat(emulator, tools=[tool()]).finish("{{ 1 + 1 }}"))
        == "{# {{ 6 * 7 }} {{ 1 + 1 }}\n"
    )


def test_blank_text_is_left_out_since_it_could_never_be_sent_back(emulator):
    emulator.script({"code": "print()"}, {"text": "{{ stdout }}"}, {"text": "Next."})
    chat = Chat(emulator, tools=[CODE])
    assert types_of(chat.send()) == ["server_tool_use", "code_execution_tool_result"]
    assert text_in(chat.send(user("More."))) == "Next."


def test_a_posted_mistake_names_the_field(emulator):
    with pytest.raises(EmulatorError, match=r"steps\.1\.cod: unknown field; did you mean `code`"):
        emulator.script({"text": "a"}, {"cod": "1"})


@given(st.text("{}%#- a\n\r'\\"))
def test_any_text_can_be_written_as_a_template(text):
    assert render_text(literal(text), dict) == text


@given(
    st.builds(
        ids.Origin,
        *(st.integers(0, (1 << bits) - 1) for bits in (ids.CONVERSATION_BITS, ids.SCRIPT_BITS)),
        st.integers(-1, (1 << ids.STEP_BITS) - 2),
        st.booleans(),
    ),
    st.integers(0),
)
@example(ids.Origin(1, 1, -1), 0)
@example(ids.Origin(1, 1, 32_767), 0)
def test_a_tool_id_carries_its_origin(origin, serial):
    assume(origin[2:] != (32_767, True))
    assert ids.origin_of(ids.tool_id("toolu", origin, serial)) == origin
    assert ids.origin_of(ids.opaque_id("toolu", str(serial))) is None
