"""Templates that would take too long, grow too large or not compile, and ids that are long."""

import json

import pytest

from ptc_emulator import EmulatorError
from ptc_emulator.scripts.templates import TemplateProblem, render_text
from tests.support.agents import CODE, Chat, calls_in, direct_tool, error_of, post, text_in
from tests.support.verdicts import control, kinds

LONG_ID = 123456789012345678901234567890


@pytest.mark.parametrize(
    "expression",
    [
        *("'x' * 10**9", "10**9 * [1]", "(1,) * 10**9", "[[1] * 1000] * 100000", "2 ** (10**8)"),
        *("'%1000000000s' % 'x'", "'%*s' % (10**9, 'x')", "'%.1000000000f' | format(1.0)"),
        *("'{:1000000000}'.format('x')", "'{0:{1[0]}}'.format('x', [10**9])"),
        *("('{a}' * 999).format_map({'a': big})", "('%(a)s' * 999) % {'a': big}"),
        *("'x'.ljust(10**9)", "'x' | center(width=10**9)", "'\t'.expandtabs(10**9)"),
        *("big.replace('', big)", "big | replace(new=big, old='a')", "big.translate({97: big})"),
        *("big | join(big)", "big.join(big)", "big | indent(10**9)", "big | wordwrap(1)"),
        *("[1] | batch(10**9, 0)", "[1] | map('center', 10**9)", "[[1]] | tojson(10**9)"),
        *("1 | round(-10**9)", "(1).to_bytes(10**9, 'big')", "lipsum(10**8)", "(big * 9) | sort"),
    ],
)
def test_a_value_that_would_be_huge_is_refused(expression):
    with pytest.raises(TemplateProblem, match="too large"):
        render_text("{% set big = 'a' * 500000 %}{{ " + expression + " }}", dict)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("{{ f(x) }}", "too deeply"),
        ("{{ f(x ~ x) }}", "too large"),
        ("{{ f(x + x) }}", "too large"),
        ("{{ f([x, x]) }}", "too large"),
        ("{{ f((x | length + 1) ** 9999) }}", "too large|no len"),
        ("{{ '%s' % namespace(a=x) }}", "not data"),
        ("{% set y = x * 9**7 %}{% for _ in range(999) %}{{ y }}{% endfor %}", "too large"),
    ],
)
def test_a_macro_cannot_grow_without_end(body, reason):
    with pytest.raises(TemplateProblem, match=reason):
        render_text("{% macro f(x) %}" + body + "{% endmacro %}{{ f('x') }}", dict)


def test_nested_ranges_get_a_refusal(emulator):
    loop = "{% for _ in range(100000) %}"
    emulator.script({"text": loop * 2 + "{% endfor %}" * 2}, name="endless")
    assert "'endless', step 1: the template failed: it ran for" in error_of(post(emulator), 422)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ 'No.: 202601021234 {:>{}}'.format(10**12, 14) }}", "No.: 202601021234  1000000000000"),
        ("{{ '%*d is 100%% 99999999999' % (2, 10**10) }}", "10000000000 is 100% 99999999999"),
        ("{{ ('x' * 5000000) | length }} {{ 2**64 }}", "5000000 18446744073709551616"),
        ("{{ [1, 2, 3] | batch(10**9) }} {{ [[1], [2]] | sum(start=[]) }}", "[[1, 2, 3]] [1, 2]"),
        ("{% for a, b in [(1, 2)] %}{{ [a] + [b] }}{% endfor %}", "[1, 2]"),
    ],
)
def test_what_only_looks_large_works(source, text):
    assert render_text(source, dict) == text


def test_a_large_result_can_be_read_whole():
    result = json.dumps([{"id": "x" * 1000}] * 12_000)
    source = "{{ result | fromjson | map(attribute='id') | join | length }}"
    assert render_text(source, lambda: {"result": result}) == "12000000"


@pytest.mark.parametrize(
    "source",
    [
        "{{ dict(a=1, a=2) }}",
        "{% macro f(a, a) %}{% endmacro %}",
        "{% for a in [1] %}" * 30 + "{% endfor %}" * 30,
        "{{" + "(" * 500 + "1" + ")" * 500 + "}}",
        "{{" + "9" * 5000 + "}}",
    ],
    ids=lambda source: source[:25],
)
def test_what_only_python_would_refuse_is_refused_when_posted(emulator, source):
    with pytest.raises(EmulatorError, match="not a valid template"):
        emulator.script({"text": source})


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_id_stays_as_written(emulator, stream):
    the_id = "{{ (results[0] | fromjson).id }}"
    both = {"vars": {"id": the_id}, "bash": "echo $id", "code": "print(id + 1)"}
    emulator.script(
        {"call": {"name": "ask"}},
        {"text": the_id, "call": {"name": "ask", "input": {"key": the_id}}},
        both,
        {"text": "{{ results | map(attribute='stdout') | join }}"},
    )
    chat = Chat(emulator, tools=[CODE, direct_tool()], stream=stream)
    chat.send()
    message = chat.answer(json.dumps({"id": LONG_ID}))
    assert (text_in(message), calls_in(message)[0]["input"]) == (str(LONG_ID), {"key": LONG_ID})
    assert text_in(chat.answer(json.dumps({"id": LONG_ID}))) == f"{LONG_ID}\n{LONG_ID + 1}\n"
    assert control(emulator, "calls")["calls"][1]["input"] == {"key": LONG_ID}
    assert kinds(emulator) == []
