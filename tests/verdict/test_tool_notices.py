"""The notices that a tool's designer needs."""

import pytest

from tests.support.agents import CODE, Chat, calls_in, direct_tool, result, tool, user
from tests.support.verdicts import kinds, notices

DONE = {"text": "Done."}
LOOKUP = {"code": "await lookup({})"}


@pytest.mark.parametrize(
    ("content", "is_repr"),
    [
        ("{'late': True}", True),
        ("[{'at': datetime.date(2026, 1, 2), 'total': Decimal('1.5')}]", True),
        ("Order(id=7, site='oslo')", True),
        (str([{"id": number} for number in range(5000)]), True),
        ('{"note": "it\'s {\'fine\'}"}', False),
        ("[empty]", False),
        ("No orders (yet)", False),
        ("(42)", False),
        ("[" * 9999 + "]", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_python_repr_for_code(emulator, content, is_repr):
    emulator.script({"code": "await lookup({}); await lookup({})"}, DONE)
    Chat(emulator, tools=[tool()]).finish(content)
    assert list(notices(emulator)) == ["python_repr"] * is_repr
    assert [each["kind"] for each in emulator.journal()].count("notice") == is_repr


def test_claude_itself_can_read_a_repr(emulator):
    emulator.script({"call": {"name": "ask"}}, DONE)
    Chat(emulator, tools=[direct_tool()]).finish("{'late': True}")
    assert notices(emulator) == {}


def test_a_call_that_is_timed_out_early_blames_no_tool(emulator):
    emulator.script(LOOKUP | {"fault": "late-result"}, DONE)
    Chat(emulator, tools=[tool()]).finish()
    assert "TimeoutError" in emulator.executions[0].stderr
    assert notices(emulator) == {}


@pytest.mark.parametrize(
    ("seconds", "found"), [(100, []), (240, ["slow_result"]), (300, ["late_result"])]
)
def test_a_result_that_takes_long(emulator, seconds, found):
    emulator.script(LOOKUP, DONE)
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    emulator.advance(seconds)
    chat.finish()
    assert list(notices(emulator)) == found
    assert kinds(emulator) == []


def test_a_tool_whose_every_call_failed(emulator):
    emulator.script(*[{"call": {"name": "ask"}}] * 3, DONE)
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    for _ in range(2):
        chat.send(user([result(calls_in(chat.last)[0], "No table.", is_error=True)]))
    assert notices(emulator) == {
        "failing_tool": 'All 2 calls of ask failed, the first with "No table.".'
    }
    chat.answer()
    assert notices(emulator) == {}


@pytest.mark.parametrize(("use", "found"), [("print", ["large_output"]), ("len", [])])
def test_a_large_result_counts_only_if_it_reaches_the_context(emulator, use, found):
    emulator.script({"code": f"{use}(await lookup({{}}))"}, DONE)
    Chat(emulator, tools=[tool()]).finish("order 1234, " * 6000)
    assert list(notices(emulator)) == found


@pytest.mark.parametrize(
    ("then", "found"), [("true", ["stray_file"]), ('cp chart.png "$OUTPUT_DIR"', [])]
)
def test_a_chart_outside_the_output_folder(emulator, then, found):
    emulator.script({"bash": f"echo png > chart.png; {then}"}, DONE)
    Chat(emulator, tools=[CODE]).finish()
    assert list(notices(emulator)) == found
