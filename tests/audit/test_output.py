"""Reading an agent's output."""

import json
from itertools import chain, pairwise

from hypothesis import given
from hypothesis import strategies as st

from ptc_emulator.audit.output import OutputReader, as_read, on_screen
from ptc_emulator.variations import markers

numbers = st.integers(0, 10**6)


def log(milliseconds, message_id, truncated):
    return f"[{milliseconds} ms] got msg_01{message_id}\n{{'truncated': {truncated}}}"


@given(numbers, numbers, numbers)
def test_only_what_varies_between_plain_runs_is_masked(first, step, later):
    reader = OutputReader([log(first + 2, "a", 0), log(first + step + 3, "b", 0)])

    usual = reader.tokens(log(first + 2, "a", 0))

    assert reader.tokens(log(later, "c", 0)) == usual
    assert reader.tokens(log(later, "c", 1)) != usual


@given(st.text(max_size=5), st.integers(len(markers.LABEL), 100), st.sampled_from([" ", "\n  "]))
def test_a_quotation_is_told_from_the_agents_own_words_wherever_it_is_cut(place, cut, space):
    answer = markers.answer(place)
    output = f"Claude: {answer[:cut].replace(' ', space)}\n| a reply is missing"

    own = OutputReader([output]).own_words(output, [answer])

    assert list(chain(*own)) == ["Claude", ":", "|", "a", "reply", "is", "missing"]


FRAMINGS = [
    lambda piece: json.dumps({"type": "delta", "text": piece}),
    lambda piece: f"event: delta\ndata: {json.dumps({'delta': {'text': piece}})}\n",
    lambda piece: f"data: {piece}\n\n: keep-alive\n",
    lambda piece: f"0:{json.dumps(piece)}",
]


@given(st.sampled_from(FRAMINGS), st.sets(st.integers(1, 60)))
def test_an_answer_that_is_relayed_in_pieces_is_read_whole(framed, cuts):
    answer = 'Grüße: "all" of it, 東京 {and} more. ' * 2
    pieces = [answer[start:end] for start, end in pairwise([0, *sorted(cuts), len(answer)])]

    assert answer in as_read("\n".join(map(framed, pieces)), [answer])


def test_only_what_stays_on_the_screen_is_read():
    assert on_screen("\x1b[1mHi\x1b[0m\r\n⠋ wait\r⠙ wait\x1b[2K\x1b[1Ga-b\n") == "Hi\na-b\n"
