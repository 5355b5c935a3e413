"""`ptc.model`: a function in the test's process plays Claude."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from ptc_emulator import Emulator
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
    user,
)


def kinds(emulator):
    return [problem.kind for problem in emulator.verify().problems]


def echo(seen):
    return {"text": f"{seen.step} {seen.user}"}


@pytest.mark.parametrize("stream", [False, True])
def test_it_reacts_to_what_code_printed(emulator, stream):
    def claude(seen):
        if seen.stdout is None or int(seen.stdout) < 3:
            code = "print(await lookup({'key': n}))"
            return {"vars": {"n": int(seen.stdout or 0)}, "code": code}
        return {"text": f"{seen.user} {seen.results[0]['stdout']}"}

    emulator.model(claude)
    chat = Chat(emulator, "{{ Count", tools=[tool()], stream=stream)
    assert text_in(chat.finish(lambda arguments: str(arguments["key"] + 1))) == "{{ Count 3\n"
    assert len(emulator.executions) == 3
    emulator.check()


def test_what_it_returns_is_never_a_template(emulator):
    emulator.model(lambda seen: {"call": {"name": "ask", "input": {"key": seen.user}}})
    message = Chat(emulator, "{{ 7 * 7 }}", tools=[direct_tool()]).send()
    assert calls_in(message)[0]["input"] == {"key": "{{ 7 * 7 }}"}


@pytest.mark.anyio
async def test_an_async_function_runs_in_the_loop_of_an_async_test(emulator):
    loop = asyncio.get_running_loop()

    async def claude(seen):
        await asyncio.sleep(0)
        return {"text": f"{seen.user} {asyncio.get_running_loop() is loop}"}

    async with emulator.async_client() as client:
        for function, expected in ((echo, "1 Hi"), (claude, "Hi True")):
            emulator.model(function)
            message = await client.messages.create(
                model=MODEL, max_tokens=99, messages=[user("Hi")]
            )
            assert message.content[0].text == expected


def test_parallel_and_trimmed_conversations_each_get_their_own_steps(emulator):
    def converse(name):
        history = [user(name)]
        for _ in range(3):
            said = text_in(message_of(post(emulator, messages=history[-2:])))
            history += [assistant(said), user(name)]
        return said

    emulator.model(echo)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, "abcdefgh")) == [f"3 {name}" for name in "abcdefgh"]


def test_an_exception_fails_the_test_with_its_traceback(emulator):
    def claude(seen):
        return {"text": seen.results[0]}

    emulator.model(claude)
    assert "IndexError" in error_of(post(emulator), 422)
    with pytest.raises(AssertionError, match=r"(?s)test_function\.py.*in claude.*IndexError"):
        emulator.check()


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (None, "should be a mapping"),
        ({"txt": "a"}, "did you mean `text`"),
        ({"text": {1, 2}}, "can't be sent as JSON"),
        ({"text": "a", "fault": "compaction"}, "Queue it with `ptc.fault`"),
        ({"call": {"name": "ask"}}, "the request offers no tools"),
    ],
)
def test_a_step_that_cannot_be_said_names_the_cause(emulator, step, cause):
    emulator.model(lambda _: step)
    assert cause in error_of(post(emulator), 422)


@pytest.mark.parametrize(("reads", "problems"), [("stdout", ["code_failed"]), ("stderr", [])])
def test_code_that_fails_counts_unless_the_function_looks(emulator, reads, problems):
    emulator.model(lambda seen: {"text": getattr(seen, reads)} if seen.results else {"code": "1/0"})
    Chat(emulator, tools=[CODE]).finish()
    assert kinds(emulator) == problems


def test_its_steps_take_faults_and_expectations(emulator):
    first = {"code": "print(1)", "expect": {"stdout": "2"}, "fault": "overloaded"}
    emulator.model(lambda seen: first if seen.step == 1 else {"text": "Done."})
    error_of(post(emulator, tools=[CODE]), 529)
    Chat(emulator, tools=[CODE]).finish()
    assert kinds(emulator) == ["output_drift"]


def test_it_must_be_used_yields_to_a_closer_script_and_ends_at_a_reset(emulator):
    emulator.model(echo)
    emulator.script({"text": "Scripted."}, match={"user": "script"})
    assert text_in(Chat(emulator, "The script.").send()) == "Scripted."
    assert kinds(emulator) == ["unreached_steps"]
    emulator.reset()
    assert "no script matches" in error_of(post(emulator), 422)


def test_a_request_does_not_wait_for_a_process_that_has_left(emulator):
    with Emulator(emulator.url, api_key=emulator.api_key) as other:
        other.model(echo)
    assert "has disconnected" in error_of(post(emulator), 422)


@pytest.mark.parametrize(("name", "found"), [("final_result", []), ("ask", ["unanswered_call"])])
def test_only_a_frameworks_tool_for_the_answer_needs_no_result(emulator, name, found):
    emulator.model(lambda _: {"call": {"name": name}})
    described = "The final response which ends this conversation"  # By Pydantic AI.
    post(emulator, tools=[direct_tool(name, description=described)])
    assert [problem.kind for problem in emulator.verify().problems] == found


def test_a_function_that_fails_at_once_is_not_blamed_on_the_url(emulator):
    emulator.model(lambda _: 1 / 0)
    post(emulator)
    assert emulator.verify().problems[1].message.endswith("never used. See the `script_miss`.")
