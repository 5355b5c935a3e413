"""Scripts whose code fails, whose input has gone stale, or whose faults never fire."""

import anthropic
import pytest

from tests.support.agents import CODE, Chat, assistant, direct_tool, post, send, tool, user
from tests.support.verdicts import kinds, only_problem

DONE = {"text": "Done."}
WEATHER = {
    "type": "object",
    "properties": {"location": {"type": "string"}, "days": {"type": "integer"}},
}
TRIP = {
    "type": "object",
    "$defs": {"weather": WEATHER},
    "properties": {
        "stops": {"type": "array", "items": WEATHER},
        "home": {"anyOf": [{"$ref": "#/$defs/weather"}, {"type": "null"}]},
        "notes": {"type": "object"},
    },
}
FORCED = {"tools": [direct_tool()], "tool_choice": {"type": "tool", "name": "ask"}}


@pytest.mark.parametrize(
    ("step", "named"),
    [
        ({"code": "prnit(1)"}, "NameError"),
        ({"code": "int(await lookup({}))"}, "invalid literal for int()"),
        ({"bash": "cat missing"}, "No such file"),
    ],
)
def test_code_that_fails(emulator, step, named):
    emulator.script(step, {"text": "stderr: {{ stdout }}"}, name="shop")
    Chat(emulator, tools=[tool()]).finish()
    problem = only_problem(emulator)
    assert problem.kind == "code_failed"
    assert "step 1 of 'shop'" in problem.message
    assert named in problem.message


def test_a_command_that_runs_out_of_time_has_failed_too(workspace):
    emulator = workspace(cell_timeout=0.5)
    emulator.script({"bash": "sleep 60"}, DONE)
    Chat(emulator, tools=[CODE]).finish()
    assert "execution_time_exceeded" in only_problem(emulator).message


def test_an_agent_that_drops_its_container_is_told_so(emulator):
    emulator.script({"code": "total = 1"}, DONE, {"code": "print(total)"}, DONE)
    chat = Chat(emulator, tools=[CODE])
    chat.send()
    chat.send(user("More."), container=...)
    assert "the request had no `container`" in only_problem(emulator).message


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("await lookup({})", []),
        ("import asyncio\nawait asyncio.gather(lookup({}), lookup({}))", []),
        ("import asyncio\nfor t in [asyncio.create_task(lookup({})) for _ in 'ab']: await t", []),
        ("try: await lookup({})\nexcept TimeoutError: print('gave up')", []),
        ("try: await lookup({})\nexcept TimeoutError: 1 / 0", ["code_failed"]),
    ],
)
def test_a_timeout_is_no_problem_but_a_crash_after_it_is(emulator, code, found):
    emulator.script({"code": code}, DONE)
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    emulator.advance(271)
    chat.finish()
    assert kinds(emulator) == found


@pytest.mark.parametrize(
    ("later", "found"),
    [
        ([DONE], []),
        ([{"code": "print(total)"}, {"text": "{{ stderr }}"}], []),
        ([{"code": "print(total)"}, DONE], ["code_failed"]),
        ([{"code": "{}['id']"}, DONE], ["code_failed"]),
        ([{"bash": "ehco a"}, DONE], ["code_failed"]),
        ([{"editor": {"command": "view", "path": "/missing"}}, DONE], ["tool_failed"]),
    ],
)
def test_an_injected_error_excuses_only_itself(emulator, later, found):
    emulator.script({"code": "total = 1", "fault": "tool_error"}, *later)
    Chat(emulator, tools=[CODE]).finish()
    assert kinds(emulator) == found


@pytest.mark.parametrize("from_code", [False, True])
@pytest.mark.parametrize(
    ("schema", "arguments", "reason"),
    [
        (WEATHER, {"city": "Oslo"}, "no argument `city`, only location, days"),
        (WEATHER, {"days": "2"}, "integer"),
        ({**WEATHER, "required": ["location"]}, {}, "required"),
        (WEATHER, {"location": "Oslo"}, None),
        ({**WEATHER, "additionalProperties": True}, {"city": "Oslo"}, None),
        ({"type": "object"}, {"city": "Oslo"}, None),
        (TRIP, {"stops": [{"days": 1}, {"city": "Oslo"}]}, "no argument `city`"),
        (TRIP, {"home": {"city": "Oslo"}}, "no argument `city`"),
        (TRIP, {"home": {"days": 1}, "stops": [], "notes": {"any": {"a": 1}}}, None),
    ],
)
def test_input_that_does_not_fit(emulator, from_code, schema, arguments, reason):
    in_code = {"code": f"for _ in range(2): await weather({arguments})"}
    emulator.script(
        in_code if from_code else {"call": {"name": "weather", "input": arguments}}, DONE
    )
    make = tool if from_code else direct_tool
    Chat(emulator, tools=[make("weather", input_schema=schema)]).finish()
    found = [(each.kind, each.tool, reason in each.message) for each in emulator.verify().problems]
    assert found == ([("input_mismatch", "weather", True)] if reason else [])


def test_a_fault_that_never_fires(emulator):
    emulator.script({"code": "await lookup({})", "fault": "shuffle"}, DONE, name="one-call")
    Chat(emulator, tools=[tool()]).finish()
    assert "`shuffle` fault is in step 1 of 'one-call'" in only_problem(emulator).message
    emulator.fault("rate_limit", times=9)
    assert kinds(emulator) == ["fault_not_fired"] * 2
    post(emulator)
    assert kinds(emulator) == ["fault_not_fired"]


def test_a_fault_on_an_upload_excuses_an_unused_script_only_if_the_agent_gives_up(emulator):
    emulator.script(DONE)
    emulator.fault("overloaded", times=3)
    with pytest.raises(anthropic.APIStatusError):
        emulator.client().files.upload(file=b"a")
    emulator.client().models.list()
    assert kinds(emulator) == []
    emulator.client().files.upload(file=b"a")
    assert kinds(emulator) == ["unreached_steps"]


def test_a_status_fault_strikes_the_files_api(emulator):
    emulator.fault("overloaded")
    emulator.fault("prompt_too_long")
    assert send(emulator, "GET", "/v1/models").status_code == 200
    assert emulator.client().files.upload(file=("a.txt", b"a")).size_bytes == 1
    assert [each["status"] for each in emulator.journal() if each["kind"] == "error"] == [529]
    assert "`prompt_too_long`" in only_problem(emulator).message


def test_a_direct_call_that_ends_the_script_needs_no_answer(emulator):
    emulator.script({"call": {"name": "ask"}})
    Chat(emulator, tools=[direct_tool()]).send()
    assert kinds(emulator) == []


def test_a_call_may_be_the_answer_badly_and_then_well(emulator):
    emulator.script({"when": "attempt == 1", "call": {"name": "ask"}}, {"call": {"name": "ask"}})
    for _ in range(2):
        post(emulator, tools=[direct_tool()])
    assert kinds(emulator) == []


def test_a_forced_call_may_be_the_answer_of_each_turn(emulator):
    emulator.script(*({"call": {"name": "ask", "input": {"key": key}}} for key in "ab"))
    post(emulator, **FORCED)
    assert kinds(emulator) == ["unreached_steps"]
    post(emulator, messages=[user("Go."), assistant('{"key": "a"}'), user("More.")], **FORCED)
    assert [call.input["key"] for call in emulator.calls] == ["a", "b"]
    assert kinds(emulator) == []


@pytest.mark.parametrize(
    "last", [{"code": "await lookup({})"}, {"call": {"name": "ask"}, "bash": "true"}]
)
def test_a_last_call_that_work_waits_for_does(emulator, last):
    emulator.script(last)
    Chat(emulator, tools=[tool(), direct_tool()]).send()
    assert kinds(emulator) == ["unanswered_call"]


def test_a_forced_call_needs_no_answer_without_a_script(improviser):
    post(improviser, tools=[direct_tool()], tool_choice={"type": "tool", "name": "ask"})
    assert kinds(improviser) == []


def test_an_expectation_can_name_one_tool(emulator):
    emulator.script({"call": [{"name": "ask"}, {"name": "other"}]}, DONE)
    Chat(emulator, tools=[direct_tool(), direct_tool("other")]).send()
    emulator.expect("unanswered_call", tool="ask")
    with pytest.raises(AssertionError, match=r"^unanswered_call: The agent never answered other"):
        emulator.check()
    emulator.expect("unanswered_call", tool="other")
    emulator.check()
