"""What is only suspect: the request is served, and the journal gets a notice."""

import pytest

from tests.rules.cases import CALL, CODE_CALL, said
from tests.rules.history_cases import OTHER_CALL, PRINTED, code_result
from tests.rules.structured_cases import STRING, closed, strict
from tests.support.agents import (
    Chat,
    assistant,
    calls_in,
    message_of,
    post,
    result,
    text_in,
    tool,
    user,
)


def notices(emulator):
    """Those about requests. A tool's designer gets others."""
    entries = (entry for entry in emulator.journal() if entry["kind"] == "notice")
    return [entry["message"] for entry in entries if entry["topic"] in ("other", "changed_block")]


@pytest.mark.parametrize(("options", "count"), [({}, 1), ({"allow": "ptc-caller-dropped"}, 0)])
def test_a_call_that_lost_its_caller_still_resumes_the_code(workspace, options, count):
    emulator = workspace(**options)
    emulator.script({"code": "print(await lookup({}), await lookup({}))"}, {"text": "{{ stdout }}"})
    chat = Chat(emulator, tools=[tool()])
    chat.send()
    while calls_in(chat.last):
        del calls_in(chat.last)[0]["caller"]
        chat.answer()
    assert text_in(chat.last) == "ok ok\n"
    assert ["without its `caller`" in each for each in notices(emulator)] == [True] * count
    emulator.check()


def test_a_stored_history_may_have_lost_its_callers(emulator):
    emulator.script(*[{"text": "Fine."}] * 4)
    finished = code_result(type="code_execution_result", stdout="", **PRINTED)
    history = [
        *said(CODE_CALL, CALL, then=[result(CALL)]),
        *(assistant([OTHER_CALL]), user([result(OTHER_CALL)])),
        *said(finished)[1:],
    ]
    assert text_in(message_of(post(emulator, messages=history, tools=[tool()]))) == "Fine."


def test_a_length_in_a_strict_schema_is_noticed_once(emulator):
    emulator.script({"text": "One."}, {"text": "Two."})
    chat = Chat(emulator, tools=[strict(closed(name=STRING | {"maxLength": 9}))])
    chat.send()
    chat.send(user("More."))
    assert ["strict-length" in each for each in notices(emulator)] == [True]
