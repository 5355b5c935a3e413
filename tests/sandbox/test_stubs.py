"""How code calls tools."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ptc_sandbox import Stub, python_name
from tests.sandbox.support import ECHO, converse, printed, run, start

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("call", "tool_input", "result", "seen"),
    [
        ("echo({'any': (1, None)})", {"any": [1, None]}, '{"a": 1}', '{"a": 1}'),
        ("echo('x')", {"value": "x"}, '{"a": 1}', {"a": 1}),
        ("echo('x', extra=2)", {"value": "x", "extra": 2}, " [1]", [1]),
        ("echo({'a': 1}, 2)", {"value": {"a": 1}, "extra": 2}, "12", "12"),
        ("echo(value={'a': 1})", {"value": {"a": 1}}, "[not JSON", "[not JSON"),
        ("echo()", {}, "naïve \ud800", "naïve \ud800"),
    ],
)
async def test_one_dict_gets_text_and_other_styles_get_decoded_json(
    sandbox, call, tool_input, result, seen
):
    (made,) = (await start(sandbox, f"print(ascii(await {call}))")).calls

    assert made.input == tool_input
    assert (await sandbox.resume({made.id: result})).stdout == f"{seen!a}\n"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("1, 2, 3", "TypeError"),
        ("1, value=1", "TypeError"),
        ("{'a': {1}}", "TypeError"),
        ("{'a': float('nan')}", "ValueError"),
        ("{'a': 2**64}", "ValueError"),
        ("{'\\ud800': 1}", "UnicodeEncodeError"),
        ("eval('[' * 100 + ']' * 100)", "ValueError"),
        ("'x' * (33 << 20)", "ValueError"),
    ],
)
async def test_a_bad_argument_raises_in_the_code(sandbox, arguments, error):
    batches, finished = await converse(sandbox, f"await echo({arguments})")

    assert not batches
    assert finished.stderr.splitlines()[-1].startswith(f"{error}:")


async def test_the_most_extreme_input_allowed_can_be_serialised(sandbox):
    code = "await echo([2**64 - 1, -2**63, 1e308, eval('[' * 98 + ']' * 98)])"
    (call,) = (await start(sandbox, code)).calls

    assert orjson.loads(orjson.dumps(call.input)) == call.input


async def test_calls_carry_the_real_name_of_a_renamed_tool(sandbox):
    names = ["a-b", "a_b", "class", "3d", "get-weather"]
    code = "import asyncio; await asyncio.gather(a_b_(), a_b(), class_(), _3d(), get_weather())"

    suspended = await start(sandbox, code, [*map(Stub, names)])

    assert [call.name for call in suspended.calls] == names


async def test_a_tool_that_is_no_longer_given_is_undefined(sandbox):
    await printed(sandbox, "alias = old; mine = 1", [Stub("old"), Stub("mine"), ECHO])

    for code in ("await old({})", "await alias({})"):
        assert "NameError: name 'old' is not defined" in (await run(sandbox, code)).stderr
    assert await printed(sandbox, "print(mine)") == "1"


async def test_a_child_process_cannot_call_tools(sandbox):
    code = """
        import asyncio, os
        if pid := os.fork():
            os.waitpid(pid, 0)
        else:
            asyncio.run(echo({}))
    """
    batches, finished = await converse(sandbox, code)

    assert not batches
    assert "RuntimeError: tools can't be called from a child process" in finished.stderr


@settings(derandomize=True)
@given(st.text() | st.sampled_from(["class", "None", "9", "-", "ﬁle"]))
def test_any_tool_name_becomes_a_variable_of_that_name(tool_name):
    name = python_name(tool_name)
    assert compile(name, "", "eval").co_names == (name,)
