"""How long containers last, and what happens at their limits."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ptc_emulator.workspace.containers import TRANSITIONS, Move, State, after
from tests.support.agents import (
    CODE,
    Chat,
    error_of,
    events_of,
    results_in,
    text_in,
    tool,
    types_of,
    user,
)

NOT_FOUND = "Container not found. The provided container has expired or does not exist."
TIMED_OUT = "TimeoutError: Calling tool ['lookup'] timed out (no response after 270s)."


def counting_chat(emulator, turns=3):
    steps = [{"code": "n = globals().get('n', 0) + 1\nprint(n)"}, {"text": "{{ stdout }}"}]
    emulator.script(*steps * turns)
    chat = Chat(emulator, tools=[CODE])
    chat.send()
    return chat


def test_use_extends_a_container(emulator):
    chat = counting_chat(emulator)
    expires_at = datetime.fromisoformat(chat.last["container"]["expires_at"])
    assert 260 < (expires_at - datetime.now(UTC)).total_seconds() <= 270
    for expected in ("2\n", "3\n"):
        emulator.advance(260)
        assert text_in(chat.send(user("Again."))) == expected


def test_an_expired_container_is_not_found(emulator):
    chat = counting_chat(emulator)
    emulator.advance(271)
    assert error_of(chat.post(user("Again.")), 404) == NOT_FOUND
    (event,) = events_of(chat.post(user("Again."), stream=True))
    assert event["error"] == {"type": "not_found_error", "message": NOT_FOUND, "details": None}
    assert text_in(chat.send(user("Again."), container=...)) == "1\n"


def test_workspaces_share_neither_clock_nor_containers(workspace):
    ours, theirs = counting_chat(workspace()), counting_chat(workspace())
    assert error_of(ours.post(user("Again."), container=theirs.body["container"]), 404) == NOT_FOUND
    theirs.emulator.advance(1000)
    assert text_in(ours.send(user("Again."))) == "2\n"


def test_a_late_result_gets_the_timeout(on_each_sandbox):
    emulator = on_each_sandbox
    emulator.script({"code": "print('asking')\nawait lookup({})"}, {"text": "{{ stderr }}"})
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    emulator.advance(271)
    assert [execution.stderr for execution in emulator.executions] == [TIMED_OUT]
    assert (
        error_of(Chat(emulator, **{**chat.body, "messages": [user("Hi.")]}).post(), 404)
        == NOT_FOUND
    )
    repeat = chat.post(chat.results()).json()
    late = chat.answer()
    assert late == repeat
    assert (results_in(late)[0]["stdout"], results_in(late)[0]["return_code"]) == ("asking\n", 0)
    assert text_in(late) == TIMED_OUT
    assert error_of(chat.post(user("More.")), 404) == NOT_FOUND


def test_code_after_a_late_result_gets_a_new_container(emulator):
    caught = (
        "for _ in range(2):\n  try: await lookup({})\n  except TimeoutError: print('late')\nx = 1"
    )
    emulator.script({"code": caught}, {"code": "print('x' in globals())"}, {"text": "Done."})
    chat = Chat(emulator, tools=[tool()])
    first = chat.send()["container"]["id"]
    emulator.advance(271)
    late = chat.answer()
    assert [outcome["stdout"] for outcome in results_in(late)] == ["late\nlate\n", "False\n"]
    assert late["container"]["id"] != first


def test_running_code_never_expires(workspace):
    emulator = workspace(container_ttl=0.05)
    emulator.script(
        {"code": "import time\ntime.sleep(1.2)\nprint('here')"}, {"text": "{{ stdout }}"}
    )
    assert text_in(Chat(emulator, tools=[CODE]).send()) == "here\n"


def test_the_cell_limit_is_an_ordinary_result(workspace):
    emulator = workspace(cell_timeout=0.2)
    emulator.script({"code": "while True: pass", "bash": "sleep 60"}, {"text": "Done."})
    python, bash = results_in(Chat(emulator, tools=[CODE]).send())
    timeout = '{"status": "detection_timeout", "error": "Detection timed out after 0.2s"}'
    assert (python["stderr"].strip(), python["return_code"]) == (timeout, 1)
    assert bash["error_code"] == "execution_time_exceeded"


def test_dropping_an_idle_container_is_never_silent(workspace):
    emulator = workspace(idle_containers=2, max_sandboxes=3)
    oldest, *others = [counting_chat(emulator) for _ in range(3)]
    assert "more than 2 containers were idle" in error_of(oldest.post(user("Again.")), 422)
    assert [text_in(chat.send(user("Again."))) for chat in others] == ["2\n", "2\n"]


@pytest.mark.parametrize("stream", [False, True])
def test_past_the_live_limit_a_request_is_refused_until_there_is_room(workspace, stream):
    emulator, other = (workspace(idle_containers=2, max_sandboxes=3) for _ in range(2))
    for each in (emulator, other):
        each.script({"code": "print(await lookup({}))"}, {"text": "{{ stdout }}"})
    for _ in range(3):
        Chat(other, tools=[tool()]).send()
    chat = Chat(emulator, tools=[tool()], stream=stream)
    assert "all 3 sandboxes are in use" in error_of(chat.post(), 529)
    other.reset()
    assert types_of(chat.send()) == ["server_tool_use", "tool_use"]
    assert text_in(chat.finish()) == "ok\n"


@given(st.lists(st.sampled_from(Move)))
def test_lifecycle_invariants(events):
    state = State.IDLE
    for event in events:
        if event is not Move.LOSE and event not in TRANSITIONS[state]:
            with pytest.raises(KeyError):
                after(state, event)
            continue
        before, state = state, after(state, event)
        assert state is State.GONE or before is not State.GONE
        assert before is State.IDLE or state is not State.DROPPED
        assert before is not State.RUNNING or event is not Move.DEADLINE
        assert before is not State.SUSPENDED or state is not State.GONE or event is Move.LOSE


@pytest.mark.parametrize(
    "code",
    [
        "lookup({'key': 'a'})",
        "import threading; threading.Thread(target=lambda: 1 / 0).start()",
    ],
)
def test_a_mistake_that_python_only_prints_fails_the_verdict(on_each_sandbox, code):
    on_each_sandbox.script({"code": code}, {"text": "Done."})
    (result,) = results_in(Chat(on_each_sandbox, tools=[CODE, tool()]).send())

    assert result["return_code"] == 0
    assert "never awaited" in result["stderr"] or "Exception in thread" in result["stderr"]
    assert [problem.kind for problem in on_each_sandbox.verify().problems] == ["code_failed"]
