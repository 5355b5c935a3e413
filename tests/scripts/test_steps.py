"""Steps that react: `when`, `vars`, `user`, `attempt` and `usage`, and finding the right one."""

import json

import pytest

from ptc_emulator import EmulatorError
from tests.support.agents import (
    CODE,
    Chat,
    assistant,
    direct_tool,
    error_of,
    events_of,
    message_of,
    post,
    text_in,
    tool,
    user,
)

RETRY = [
    {"code": "print(int(await lookup({})))"},
    {"when": "return_code != 0", "code": "print('again')"},
    {"text": "{{ stdout | trim }}"},
]
AWKWARD = "'''\"\"\"); print('ran') # {{ 7 * 7 }} $(echo ran) `echo ran` \\n\\\n\r\u2028😀'"


def says(emulator, *messages, **body):
    return text_in(message_of(post(emulator, messages=list(messages), **body)))


@pytest.mark.parametrize(("result", "answer", "runs"), [("7", "7", 1), ("seven", "again", 2)])
def test_a_step_is_taken_only_when_its_condition_holds(emulator, result, answer, runs):
    emulator.script(*RETRY)
    assert text_in(Chat(emulator, tools=[tool()]).finish(result)) == answer
    assert len(emulator.executions) == runs
    emulator.check()


@pytest.mark.parametrize("first", ["tea", "cake"])
def test_branches_of_text_are_followed_even_by_a_server_that_never_saw_them(workspace, first):
    steps = [
        {"when": "user == 'tea'", "text": "Tea."},
        {"when": "{{ user == 'cake' }}", "text": "Cake."},
        {"when": False, "text": "Never."},
        {"text": "Then {{ user }}."},
    ]
    history = [user(first), assistant(f"{first.title()}."), user("milk")]
    old, new = workspace(), workspace()
    for emulator in (old, new):
        emulator.script(*steps)
    assert says(old, history[0]) == history[1]["content"]
    assert says(old, *history) == says(new, *history) == "Then milk."
    old.check()


def test_a_call_that_only_branches_follow_must_still_be_answered(emulator):
    emulator.script({"call": {"name": "ask"}}, {"when": "results[0]", "text": "Yes."})
    Chat(emulator, tools=[direct_tool()]).send()
    assert [problem.kind for problem in emulator.verify().problems] == ["unanswered_call"]


@pytest.mark.parametrize(
    ("when", "cause"),
    [("return_code != 0", "'return_code' is undefined"), ("false", "`when` is false is skipped")],
)
def test_a_condition_that_leaves_no_answer_says_why(emulator, when, cause):
    emulator.script({"when": when, "text": "No."})
    assert cause in error_of(post(emulator), 422)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"when": "return_code = 0", "text": "a"}, "when: not a valid expression"),
        ({"when": "true"}, "needs something to say"),
        ({"vars": {"a b": 1}, "code": "1"}, "`a b` can't be the name"),
        ({"vars": {"class": 1}, "code": "1"}, "`class` can't be the name"),
        ({"vars": {"a": 1}, "text": "a"}, "`vars` needs a step with"),
        ({"expect": {"stdout": "a"}, "code": ["1", "2"]}, "one entry for each"),
        ({"expect": {"stdot": "a"}, "code": "1"}, "did you mean `stdout`"),
    ],
)
def test_a_mistake_is_refused_when_it_is_posted(emulator, step, cause):
    with pytest.raises(EmulatorError, match=cause):
        emulator.script(step)


@pytest.mark.parametrize("prompt", [AWKWARD, "x" * 200_000], ids=["awkward", "long"])
def test_vars_arrive_as_data(emulator, prompt):
    emulator.script(
        {
            "vars": {"question": "{{ user }}", "size": "{{ [user | length, none] }}"},
            "code": "import json\nprint(json.dumps([question, size]))",
            "bash": 'printf "%s%s" "$question" "$(printenv size)"',
        },
        {"text": "Done."},
    )
    Chat(emulator, prompt, tools=[CODE], max_tokens=128_000).finish()
    python, bash = emulator.executions
    assert json.loads(python.stdout) == [prompt, [len(prompt), None]]
    assert bash.stdout == f"{prompt}[{len(prompt)},null]"


def test_user_is_the_latest_message_with_text(emulator):
    emulator.script({"text": "Hi."}, {"call": {"name": "ask"}}, {"text": "{{ user }}"})
    chat = Chat(emulator, tools=[direct_tool()])
    chat.send()
    chat.send(user([{"type": "text", "text": text} for text in ("One.", "Two.")]))
    assert text_in(chat.answer()) == "One.\nTwo."


TRIMS = {
    "last two": lambda history: history[-2:],
    "last three": lambda history: history[-3:],
    "first and last two": lambda history: [history[0], *history[1:][-2:]],
    "a summary": lambda history: [user("So far: tea."), *history[-2:]] if history[1:] else history,
}


@pytest.mark.parametrize("trim", TRIMS.values(), ids=TRIMS)
@pytest.mark.parametrize("suffix", ["", " {{ user | length }}"], ids=["plain", "template"])
def test_an_agent_that_trims_its_history_gets_each_step_in_turn(emulator, trim, suffix):
    emulator.script(*({"text": f"{step}{suffix}"} for step in range(5)), match={"user": "start"})
    for _ in range(2):
        history = [user("Start.")]
        for step in range(5):
            said, again = (says(emulator, *trim(history)) for _ in range(2))
            assert (said[0], again) == (str(step), said)
            history += [assistant(said), user(f"Next, {step}.")]
    emulator.check()


def test_steps_that_say_the_same_are_still_counted(emulator):
    emulator.script({"text": "OK."}, {"text": "OK."}, {"text": "Done."})
    for _ in range(2):
        chat = Chat(emulator)
        replies = [chat.send(), chat.send(user("Go.")), chat.send(user("Go."))]
        assert list(map(text_in, replies)) == ["OK.", "OK.", "Done."]


def test_a_history_that_is_handed_to_another_agent_gets_that_one_s_script(emulator):
    emulator.script({"text": "Over to billing."}, match={"system": "triage"})
    emulator.script({"text": ""}, {"text": "Billing here."}, match={"system": "billing"})
    history = [user("Help."), assistant(says(emulator, user("Help."), system="triage")), user("Hi")]
    assert says(emulator, *history, system="billing") == "Billing here."


def test_a_script_can_start_after_a_stored_history(emulator):
    emulator.script(
        {"text": "Positive"}, {"text": "Sure."}, match={"user": "lovely"}, skip_history=True
    )
    history = [user("Rate: great."), assistant("Positive"), user("Rate: lovely.")]
    for _ in range(2):
        assert says(emulator, *history) == "Positive"
        assert says(emulator, *history, assistant("Positive"), user("Really?")) == "Sure."
    emulator.check()


def test_an_example_is_not_taken_for_a_step_that_followed_a_call(emulator):
    emulator.script({"code": "print(1)"}, {"text": "Positive"}, {"text": "No."}, skip_history=True)
    for prompt in ("Rate: lovely.", "Rate: fine."):
        history = [user("Rate: great."), assistant("Positive"), user(prompt)]
        assert says(emulator, *history, tools=[CODE]) == "Positive"


@pytest.mark.parametrize("last", [f"Done {number}." for number in range(12)])
def test_a_whole_reply_outranks_its_last_block_however_words_hash(emulator, last):
    first = [{"type": "text", "text": text} for text in ("Looking.", last)]
    emulator.script({"text": ["Looking.", last]}, {"text": last}, {"text": "Third."})
    says(emulator, user("One."))
    says(emulator, user("One."), assistant(first), user("Two."))
    assert says(emulator, user("Trimmed."), assistant(first), user("Two.")) == last


def test_one_prompt_is_answered_badly_and_then_well_and_a_fault_is_no_attempt(emulator):
    emulator.script({"code": "1"}, {"when": "attempt == 1", "text": "{"}, {"text": "{}"})
    emulator.fault("overloaded")
    error_of(post(emulator, tools=[CODE]), 529)
    assert [says(emulator, user("Go."), tools=[CODE]) for _ in range(3)] == ["{", "{}", "{}"]
    assert says(emulator, user("Another."), tools=[CODE]) == "{"
    emulator.check()


def test_a_step_s_usage_replaces_the_estimates(emulator):
    usage = {"input_tokens": 900_000, "output_tokens": 70_000, "cache_read_input_tokens": 5}
    emulator.script({"text": "Costly.", "usage": usage})
    start, *_, delta, _ = events_of(post(emulator, stream=True))
    message = message_of(post(emulator))
    assert start["message"]["usage"]["input_tokens"] == 900_000
    assert usage.items() <= delta["usage"].items()
    assert usage.items() <= message["usage"].items()
    assert (text_in(message), message["stop_reason"]) == ("Costly.", "end_turn")
