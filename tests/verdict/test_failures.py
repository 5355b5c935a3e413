"""A call that fails is a problem, unless a later step really reads that failure."""

import pytest

from tests.support.agents import CODE, Chat, direct_tool, tool
from tests.support.verdicts import control, kinds, only_problem

DONE = {"text": "Done."}
CRASH = {"code": "1 / 0"}
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}
SEARCH = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
VIEW_NOTHING = {"editor": {"command": "view", "path": "/tmp/nothing"}}


def kinds_after(emulator, *steps, tools=(CODE,)):
    emulator.script(*steps)
    Chat(emulator, tools=[*tools, direct_tool()]).finish()
    return kinds(emulator)


@pytest.mark.parametrize(
    "later",
    [
        [{"text": "{{ stderr }}"}],
        [{"text": "{% if return_code %}No.{% endif %}"}],
        [{"text": "{{ results[0] }}"}],
        [{"text": "{{ results }}"}],
        [{"text": "{{ results | join }}"}],
        [{"text": "{{ results[-1] | tojson }}"}],
        [{"text": "{{ results[0].get('stderr') }}"}],
        [{"text": "{{ results | selectattr('return_code') | length }}"}],
        [{"text": "{% for name, value in results[0].items() %}{{ value }}{% endfor %}"}],
        [{"call": {"name": "ask", "input": {"key": "{{ results[0] }}"}}}, DONE],
        [{"when": "return_code == 0", "text": "Fine."}, DONE],
        [{"call": {"name": "ask"}}, {"text": "{{ stderr }}"}],
        [{"vars": {"error": "{{ stderr }}"}, "code": "print(error)"}, DONE],
    ],
    ids=str,
)
def test_reading_a_failure_excuses_it(emulator, later):
    assert kinds_after(emulator, CRASH, *later) == []


@pytest.mark.parametrize(
    "later",
    [
        [{"text": "{% if false %}{{ stderr }}{% endif %}Done."}],
        [{"text": "{{ 'stderr' }} {{ 'Done.' or return_code }}"}],
        [{"text": "{% if stderr is defined %}Done.{% endif %}"}],
        [{"text": "{% macro unused() %}{{ stderr }}{% endmacro %}Done."}],
        [{"text": "{% set stderr = 'mine' %}{{ stderr }}"}],
        [{"text": "Got {{ results[0].stdout }}, {{ results | length }}"}],
        [{"text": "{{ results | map(attribute='stdout') }}"}],
        [{"when": "user == 'other'", "text": "{{ stderr }}"}, DONE],
        [{"code": "1"}, {"text": "Errors: {{ stderr }}"}],
    ],
    ids=str,
)
def test_only_naming_it_does_not(emulator, later):
    assert kinds_after(emulator, CRASH, *later) == ["code_failed"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("{{ stderr }} {{ results[1] }}", ["code_failed"]),
        ("{{ results[0].return_code }}", []),
    ],
)
def test_each_of_two_executions_needs_its_own_read(emulator, text, found):
    assert kinds_after(emulator, {"bash": ["false", "true"]}, {"text": text}) == found


@pytest.mark.parametrize(
    ("answer", "found"),
    [(lambda seen: seen.stderr, ["code_failed"]), (lambda seen: seen.results[0]["stderr"], [])],
)
def test_the_same_holds_for_a_function(emulator, answer, found):
    emulator.model(
        lambda seen: {"bash": ["false", "true"]} if seen.step == 1 else {"text": f"{answer(seen)}."}
    )
    Chat(emulator, tools=[CODE]).finish()
    assert kinds(emulator) == found


@pytest.mark.parametrize(
    ("step", "server_tool"),
    [
        (VIEW_NOTHING, CODE),
        ({"web_fetch": "https://example.com/never-mentioned"}, FETCH),
        ({"tool_search": "("}, SEARCH),
    ],
)
def test_an_error_of_another_server_tool(workspace, step, server_tool):
    def after(step, text):
        return kinds_after(workspace(), step, {"text": text}, tools=[server_tool])

    assert after(step, "{{ results | length }} result.") == ["tool_failed"]
    assert after(step, "{{ results[0].error_code }}") == []
    assert after(step, "{{ 'error_code' in results[0] }}") == []
    assert after(step | {"fault": "tool_error"}, "Done.") == []


def test_an_injected_error_excuses_no_unrelated_one(emulator):
    struck = {"tool_search": "a", "fault": "tool_error"}
    found = kinds_after(emulator, struck, VIEW_NOTHING, CRASH, DONE, tools=[CODE, SEARCH])
    assert found == ["code_failed", "tool_failed"]


def test_an_mcp_tool_that_the_script_defines_as_failing_is_no_problem(emulator):
    emulator.script(
        {"call": {"name": "find"}},
        DONE,
        mcp={"docs": [{"name": "find", "result": "No.", "is_error": True}]},
    )
    Chat(
        emulator,
        betas=["mcp-client-2025-11-20"],
        mcp_servers=[{"type": "url", "url": "https://docs.example/mcp", "name": "docs"}],
        tools=[{"type": "mcp_toolset", "mcp_server_name": "docs"}],
    ).finish()
    assert kinds(emulator) == []


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("lookup({})", "lookup without `await`"),
        (
            "import threading\nt = threading.Thread(target=lambda: {}['id'])\nt.start(); t.join()",
            "KeyError",
        ),
        (
            "from asyncio import *\nasync def f(): 1 / 0\ncreate_task(f())\nawait sleep(0)",
            "ZeroDivisionError",
        ),
    ],
)
def test_a_failure_that_the_exit_status_hides(emulator, code, named):
    emulator.script({"code": code, "expect": {"return_code": 0}}, {"text": "{{ return_code }}"})
    Chat(emulator, tools=[tool()]).finish()
    problem = only_problem(emulator)
    assert (problem.kind, named in problem.message) == ("code_failed", True)
    assert [each["succeeded"] for each in control(emulator, "outputs")["outputs"]] == [False]
