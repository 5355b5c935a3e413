"""`expect` and `output_drift`."""

from tests.support.agents import CODE, Chat, tool

COUNT = "print(await lookup({}))"


def problems_after(emulator, result):
    Chat(emulator, tools=[CODE, tool()]).finish(result)
    return emulator.verify().problems


def test_other_output_is_a_problem_with_a_diff(emulator):
    emulator.script({"code": COUNT, "expect": {"stdout": "glue\n2 units"}}, {"text": "2 units."})
    assert problems_after(emulator, "glue \n2 units") == []
    [problem] = problems_after(emulator, "glue\n999 units")
    assert problem.kind == "output_drift"
    assert "\n glue\n-2 units\n+999 units\n" in problem.message


def test_each_execution_has_its_own_and_an_expected_failure_is_none(emulator):
    step = {"bash": ["exit 3", "echo a"], "code": "print('b')", "vars": {"unused": 1}}
    expect = [{"return_code": 3}, {"stdout": "a", "return_code": 1}, {"stdout": "b"}]
    emulator.script({**step, "expect": expect}, {"text": "Done."})
    [problem] = problems_after(emulator, "")
    assert "It exited with 0, not 1." in problem.message
