"""Bugs that the real API answers with 200."""

import pytest

from tests.support.agents import CODE, Chat, assistant, calls_in, direct_tool, post, tool, user


def problems(emulator):
    verdict = emulator.verify()
    assert verdict.ok == (not verdict.problems)
    return {problem.kind: problem.message for problem in verdict.problems}


def test_an_unanswered_call(emulator):
    emulator.script({"code": "await lookup({})\nawait lookup({})"}, {"text": "Done."}, name="two")
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    chat.answer()
    found = problems(emulator)
    assert f"lookup ({calls_in(chat.last)[0]['id']})" in found["unanswered_call"]
    assert "'two' never reached step 2 of 2" in found["unreached_steps"]
    chat.finish()
    assert problems(emulator) == {}


def test_a_response_that_was_asked_for_again_needs_no_answer(emulator):
    emulator.script({"call": {"name": "ask"}}, {"call": {"name": "ask"}}, {"text": "Done."})
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    chat.post(chat.results())
    chat.answer()
    assert problems(emulator)["unanswered_call"].count("toolu_") == 1
    chat.finish()
    assert problems(emulator) == {}


def test_a_pause_that_is_never_resumed(emulator):
    emulator.script({"code": "1", "fault": "pause_turn"}, {"text": "Done."})
    chat = Chat(emulator, tools=[CODE])
    chat.send()
    assert "never resumed" in problems(emulator)["unresumed_pause"]
    chat.finish()
    assert problems(emulator) == {}


@pytest.mark.parametrize(
    ("dropped", "named"),
    [("bash", "bash_code_execution (srvtoolu_"), ("thinking", "a thinking block")],
)
def test_blocks_missing_from_the_same_turn(emulator, dropped, named):
    emulator.script(
        {"thinking": "Hm.", "bash": "true"}, {"call": {"name": "ask"}}, {"text": "Done."}
    )
    chat = Chat(emulator, tools=[CODE, direct_tool()])
    kept = [
        block for block in chat.send()["content"] if dropped not in block.get("name", block["type"])
    ]
    chat.body["messages"][-1] = assistant(kept)
    chat.finish()
    assert list(problems(emulator)) == ["missing_blocks"]
    assert named in problems(emulator)["missing_blocks"]


def test_earlier_turns_may_be_trimmed(emulator):
    emulator.script({"bash": "true"}, {"text": "One."}, {"text": "Two."})
    Chat(emulator, tools=[CODE]).send()
    post(emulator, messages=[user("Go."), assistant("One."), user("More.")])
    assert problems(emulator) == {}


def test_a_miss_and_a_script_never_used(emulator):
    emulator.script({"text": "a"}, name="unused", match={"user": "something else"})
    post(emulator)
    found = problems(emulator)
    assert "The nearest is 'unused'" in found["script_miss"]
    assert "'unused' was posted and never used" in found["unreached_steps"]


def test_a_script_from_a_file_counts_only_once_started(workspace, tmp_path):
    (tmp_path / "long.yaml").write_text("steps: [{text: One.}, {text: Two.}]")
    emulator = workspace(scripts=tmp_path)
    assert problems(emulator) == {}
    post(emulator)
    assert list(problems(emulator)) == ["unreached_steps"]


def test_only_the_newest_version_of_a_posted_script_counts(emulator):
    emulator.script({"text": "One."}, {"text": "Two."}, name="same")
    post(emulator)
    emulator.script({"text": "Other."}, name="same")
    assert "never used" in problems(emulator)["unreached_steps"]
    post(emulator)
    assert problems(emulator) == {}


def test_giving_up_after_an_injected_fault_is_no_problem_but_stopping_later_is(emulator):
    emulator.script({"call": {"name": "ask"}}, {"text": "Done."})
    emulator.fault("overloaded")
    chat = Chat(emulator, tools=[direct_tool()])
    assert chat.post().status_code == 529
    assert problems(emulator) == {}
    chat.send()
    assert set(problems(emulator)) == {"unanswered_call", "unreached_steps"}


def test_the_verdict_over_all_workspaces(workspace):
    ours, theirs = workspace(seed=22), workspace(seed=22)
    post(theirs)
    assert (ours.verify().ok, ours.verify().requests) == (True, 0)
    everywhere = ours.verify(everywhere=True)
    assert ([problem.kind for problem in everywhere.problems], everywhere.requests) == (
        ["script_miss"],
        1,
    )
