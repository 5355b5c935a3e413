"""What only a later request shows: a dead container, a cut call, a repeated turn, a lost cache."""

import pytest

from tests.support.agents import CODE, Chat, assistant, calls_in, direct_tool, result, tool, user
from tests.support.verdicts import kinds, notices, only_problem

DONE = {"text": "Done."}
ORDER = {"call": {"name": "ask", "input": {"key": 1.0}}}
CACHED = {"cache_control": {"type": "ephemeral"}}
POLICY = "Always answer politely. " * 1500


def expired_chat(emulator):
    emulator.script({"code": "1"}, DONE, {"when": "true", "text": "Again."})
    chat = Chat(emulator, tools=[CODE])
    chat.send()
    emulator.advance(300)
    assert chat.post(user("More.")).status_code == 404
    return chat


@pytest.mark.parametrize(
    "next_turn", [[user("Hello?")], [user("More."), assistant("Sorry."), user("More.")]]
)
def test_a_container_that_got_404_is_sent_again(emulator, next_turn):
    chat = expired_chat(emulator)
    chat.post(*next_turn)
    problem = only_problem(emulator)
    assert (problem.kind, chat.body["container"] in problem.message) == ("dead_container", True)


def test_a_retry_may_repeat_it_and_each_user_may_lose_one(emulator):
    for chat in (expired_chat(emulator), expired_chat(emulator)):
        chat.post(user("More."))
        chat.send(user("More."), container=...)
    assert kinds(emulator) == []


@pytest.mark.parametrize(("is_error", "found"), [(False, ["cut_call_answered"]), (True, [])])
def test_a_cut_call_may_get_only_an_error(emulator, is_error, found):
    emulator.script(ORDER | {"fault": "max_tokens"}, DONE)
    chat = Chat(emulator, tools=[direct_tool()])
    [call] = calls_in(chat.send())
    chat.send(user([result(call, is_error=is_error)]))
    assert kinds(emulator) == found


def test_a_whole_call_before_the_cut_one_may_run(emulator):
    calls = [{"name": "ask"}, {"name": "ask", "input": {"key": "word " * 999}}]
    emulator.script({"call": calls}, DONE)
    chat = Chat(emulator, tools=[direct_tool()], max_tokens=200)
    whole, cut = calls_in(chat.send())
    chat.send(user([result(whole), result(cut, is_error=True)]))
    assert kinds(emulator) == []


def interrupted_chat(emulator, fault="overloaded", **body):
    emulator.script(ORDER, DONE)
    chat = Chat(emulator, tools=[direct_tool()], **body)
    chat.send()
    emulator.fault(fault)
    with pytest.raises(Exception, match=r"(?i)overloaded|invalid|disconnect|closed|reset"):
        chat.answer()
    return chat


@pytest.mark.parametrize("fault", ["overloaded", "disconnect"])
def test_a_turn_that_starts_over_names_the_calls_that_ran_again(emulator, fault):
    interrupted_chat(emulator, fault)
    Chat(emulator, tools=[direct_tool()]).finish()
    assert "ran again: ask (1)" in notices(emulator)["repeated_calls"]


@pytest.mark.parametrize(
    "other", [{"prompt": "Other."}, {"metadata": {"user_id": "b"}}, {"system": "For B."}]
)
def test_another_user_repeats_nothing(emulator, other):
    interrupted_chat(emulator)
    Chat(emulator, tools=[direct_tool()], **other).finish()
    assert notices(emulator) == {}


def test_nor_does_the_same_question_while_the_first_is_retried(emulator):
    first = interrupted_chat(emulator)
    Chat(emulator, tools=[direct_tool()]).finish()
    first.answer()
    assert notices(emulator) == {}


def test_starting_over_is_right_after_an_error_that_lasts(emulator):
    interrupted_chat(emulator, "bad_request")
    Chat(emulator, tools=[direct_tool()]).finish()
    assert notices(emulator) == {}


@pytest.mark.parametrize(
    ("body", "sent_back", "is_noticed"),
    [(CACHED, {}, True), (CACHED, {"key": 1}, False), ({}, {}, False)],
)
def test_an_input_that_changes_in_a_later_turn(emulator, body, sent_back, is_noticed):
    emulator.script(ORDER, DONE, DONE)
    chat = Chat(emulator, tools=[direct_tool()], **body)
    [call] = calls_in(chat.send())
    call["input"] = {"key": 1}  # As JavaScript writes 1.0.
    chat.answer()
    call["input"] = sent_back
    chat.send(user("More."))
    assert list(notices(emulator)) == ["changed_block"] * is_noticed


@pytest.mark.parametrize("from_the_start", [False, True])
def test_keys_that_storage_reorders_lose_the_cache(emulator, from_the_start):
    emulator.script({"call": {"name": "ask", "input": {"b": 1, "a": 2}}}, DONE, DONE)
    chat = Chat(emulator, tools=[direct_tool(properties="ab")], **CACHED)
    [call] = calls_in(chat.send())
    call["input"] = {"a": 2, "b": 1} if from_the_start else call["input"]
    chat.answer()
    call["input"] = {"a": 2, "b": 1}
    chat.send(user("More."))
    assert list(notices(emulator)) == ([] if from_the_start else ["changed_block"])


@pytest.mark.parametrize(("field", "named"), [("caller", "`caller`"), ("input", "`input`")])
def test_a_call_from_code_that_changes(emulator, field, named):
    emulator.script({"code": "for key in 'ab': await lookup({'key': key})"}, DONE)
    chat = Chat(emulator, tools=[tool()])
    while calls := calls_in(chat.answer() if chat.last else chat.send()):
        calls[0].pop("caller") if field == "caller" else calls[0]["input"].clear()
    assert named in notices(emulator)["changed_block"]


def ask(emulator, system, prompt="Go."):
    chat = Chat(emulator, prompt, system=[{"type": "text", "text": system, **CACHED}])
    chat.send()
    return chat


def test_a_cache_that_a_timestamp_defeats(emulator):
    emulator.script(DONE)
    for second in range(3):
        assert notices(emulator) == {}
        ask(emulator, f"It is 12:00:0{second}. {POLICY}", f"Question {second}.")
    message = notices(emulator)["unread_cache"]
    assert '`system.0`, which was "It is 12:00:01.' in message
    assert 'now "It is 12:00:02.' in message


def test_one_users_cache_may_fail_while_anothers_works(emulator):
    emulator.script(*[DONE] * 3)
    steady, shifting = ask(emulator, POLICY), ask(emulator, f"0 {POLICY}", "Other.")
    for turn in (1, 2):
        steady.send(user("More."))
        shifting.send(
            user("More."), system=[{"type": "text", "text": f"{turn} {POLICY}", **CACHED}]
        )
    assert "`system.0`" in notices(emulator)["unread_cache"]


def test_a_cache_that_could_not_have_been_read_is_no_bug(emulator):
    emulator.script(DONE)
    for name in ("Oslo", "Rome", "Lima", "Pune"):
        ask(emulator, f"Facts about {name} follow. " * 1500)
    for number in range(4):
        emulator.advance(400)
        ask(emulator, POLICY, f"Question {number}.")
    assert notices(emulator) == {}
