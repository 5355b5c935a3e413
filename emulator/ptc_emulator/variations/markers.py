"""Made-up texts carry markers, so that an audit can tell which of them an agent has printed."""

import re

from ptc_emulator.wire.ids import digest

LABEL = "[synthetic]"

_MARKED = re.compile(r"\[synthetic\] ((?:REMARK|ANSWER)\d{4})")
_ANSWER_END = re.compile(r"\bEND\d{4}\b")


def remark(words: str, place: str) -> str:
    """What Claude says before a call. `place` tells this text from the others of a run."""
    return f"{LABEL} REMARK{_number(place)}: {words}"


def answer(place: str) -> str:
    number = _number(place)
    return f"{LABEL} ANSWER{number}: a made-up reply, with all its words in place. END{number}"


def marker_of(text: str) -> str | None:
    """The word that opens a made-up text."""
    return marked[1] if (marked := _MARKED.match(text)) else None


def is_whole_answer(text: str) -> bool:
    return bool(_ANSWER_END.search(text))


def _number(place: str) -> str:
    return f"{digest(place, 32) % 10_000:04}"
