"""Which conversation a request belongs to when its history has no tool id."""

import random

import pytest

from tests.support.agents import Chat, assistant, direct_tool, post, text_in, user

CALL = {"text": "Looking.", "call": {"name": "ask", "input": {"key": "q"}}}
STEPS = [step for turn in range(3) for step in (CALL, {"text": f"Answer {turn}."})]
EXAMPLES = [user("An example."), assistant("Its answer.")]


class TextChat:
    """An app that stores each turn as the user's words and the answer's text."""

    def __init__(self, emulator, examples=(), window=99, wrap="{}", **body):
        self.emulator, self.examples, self.window, self.wrap = emulator, examples, window, wrap
        self.body, self.stored = {"tools": [direct_tool()], **body}, []

    def say(self, prompt):
        history = [*self.examples, *self.stored[-self.window :], user(self.wrap.format(prompt))]
        answer = text_in(Chat(self.emulator, messages=history, **self.body).finish())
        self.stored += [user(prompt), assistant(answer)]
        return answer


def prompts_by_conversation(emulator):
    found = {}
    for entry in emulator.journal():
        for block in entry.get("saw", ()):
            if (block["role"], block["type"]) == ("user", "text"):
                found.setdefault(entry["conversation"], []).append(block["text"])
    return sorted(found.values())


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"examples": EXAMPLES},
        {"window": 2},
        {"examples": EXAMPLES, "window": 2},
        {"wrap": "It is noon. {}"},
    ],
    ids=["text", "examples", "window", "examples and window", "prompt with context"],
)
def test_users_who_get_the_same_answers_each_have_one_conversation(emulator, style):
    emulator.script(*STEPS, skip_history=True)
    chats = {name: TextChat(emulator, **style) for name in ("Ann", "Bo", "Cy")}
    order = [*chats] * 3
    random.Random(1).shuffle(order)
    for name in order:
        turn = len(chats[name].stored) // 2
        assert chats[name].say(f"{name} {turn}") == f"Answer {turn}."
    wrap = style.get("wrap", "{}")
    assert prompts_by_conversation(emulator) == [
        [wrap.format(f"{name} {turn}") for turn in range(3)] for name in chats
    ]
    assert emulator.verify().problems == []


@pytest.mark.parametrize(
    "whose",
    [lambda name: {"system": name}, lambda name: {"metadata": {"user_id": name}}],
    ids=["system", "user_id"],
)
def test_users_who_also_open_alike_are_told_apart(emulator, whose):
    emulator.script(*STEPS)
    chats = {name: TextChat(emulator, **whose(name)) for name in ("Ann", "Bo")}
    for chat in chats.values():
        chat.say("Hi.")
    for name, chat in chats.items():
        chat.say(name)
    requests = [each for each in emulator.journal(raw=True) if each["kind"] == "request"]
    users = {
        (each["conversation"], repr(each["raw"].get("system") or each["raw"]["metadata"]))
        for each in requests
    }
    assert len(users) == 2


def test_a_stored_history_is_not_taken_for_another_users_chat(emulator):
    emulator.script(*STEPS, skip_history=True)
    TextChat(emulator).say("Ann 0")
    TextChat(emulator, [user("Bo 0"), assistant("Answer 0.")]).say("Bo 1")
    assert prompts_by_conversation(emulator) == [["Ann 0"], ["Bo 1"]]


def test_a_turn_that_is_retried_stays_in_its_conversation(emulator):
    emulator.script(*STEPS)
    chat = TextChat(emulator)
    chat.say("One.")
    emulator.fault("overloaded")
    assert post(emulator, messages=[*chat.stored, user("Two.")], **chat.body).status_code == 529
    chat.say("Two.")
    assert prompts_by_conversation(emulator) == [["One.", "Two."]]
