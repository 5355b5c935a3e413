"""Reading an agent's output."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from ptc_emulator.audit.output import OutputReader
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
