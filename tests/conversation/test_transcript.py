"""The quick ways of reading a history give what the plain way does."""

from hypothesis import given
from hypothesis import strategies as st

from ptc_emulator.conversation.reading import read_messages
from ptc_emulator.conversation.transcript import Transcript, entry_tokens
from ptc_emulator.wire.blocks import blocks_of
from ptc_emulator.wire.tokenizers import NEWER, OLDER
from tests.rules.cases import CALL, CODE_CALL, text
from tests.support.agents import assistant, result, user

TEXTS = st.text("ab Z9.é字\n", max_size=40) | st.sampled_from(["a" * 90, "Word. " * 500])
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


def read(messages, texts=None):
    transcript = Transcript()
    read_messages(transcript, messages, texts)
    return transcript


@given(histories())
def test_strings_are_read_as_their_blocks_would_be(messages):
    as_blocks = [each | {"content": blocks_of(each["content"])} for each in messages]
    assert vars(read(messages)) == vars(read(as_blocks))


@given(histories())
def test_a_chat_is_read_as_its_messages_would_be_one_by_one(messages):
    assert vars(read(messages)) == vars(read(messages, texts=[""] * len(messages)))


@given(st.lists(TEXTS), st.sampled_from([OLDER, NEWER]))
def test_blocks_counted_together_cost_what_each_does_alone(texts, tokenizer):
    transcript = read([user([text(each) for each in texts]), assistant([CALL])])
    alone = [entry_tokens(entry, tokenizer) for entry in transcript.seen]
    assert transcript.sizes(tokenizer) == alone
