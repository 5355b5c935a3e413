"""A history means the same however it is written, and however it is read."""

from hypothesis import given
from hypothesis import strategies as st

from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.wire.blocks import blocks_of
from tests.rules.cases import CALL, CODE_CALL, text
from tests.support.agents import assistant, result, user

INTERRUPTIONS = [
    assistant([CALL]),
    assistant([CODE_CALL]),
    user([result(CALL)]),
    user("Twice."),
    user(" "),
    assistant([text("")]),
    assistant([text("One."), text("Two.")]),
    user([text("Marked.") | {"cache_control": {"type": "ephemeral"}}]),
    assistant(""),
    {"role": "system", "content": "Now.", "clear_at": "next_user_message"},
]


@st.composite
def histories(draw):
    speakers = draw(st.permutations([user, assistant]))
    contents = draw(st.lists(st.sampled_from(["Turn.", [text("A block.")]]), max_size=40))
    contents *= draw(st.integers(1, 4))
    messages = [speakers[n % 2](content) for n, content in enumerate(contents)]
    for message in draw(st.lists(st.sampled_from(INTERRUPTIONS), max_size=3)):
        messages.insert(draw(st.integers(0, len(messages))), message)
    return messages


def read(messages):
    transcript = Transcript()
    transcript.read(messages)
    return vars(transcript)


@given(histories())
def test_strings_are_read_as_their_blocks_would_be(messages):
    as_blocks = [each | {"content": blocks_of(each["content"])} for each in messages]
    assert read(messages) == read(as_blocks)


@given(histories())
def test_reading_into_a_copy_leaves_the_original_as_it_was(messages):
    original = Transcript()
    original.read(messages)
    original.copy().read(messages)
    assert vars(original) == read(messages)
