"""An agent sends its whole history with every request. Only what is new needs reading."""

from typing import Any, NamedTuple

import orjson

from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.blocks import Json

_FEWEST_MESSAGES = 8  # Fewer are read in the time that it takes to look them up.
_MOST_BYTES = 2 << 20
_MOST_HISTORIES = 64


class _ValidatedPrefix(NamedTuple):
    """A history that broke no rule."""

    text: bytes  # As JSON, without the closing bracket.
    length: int
    transcript: Transcript


# By their first two messages. What is read depends on nothing but the text, so all may share it.
_sound = LruMap[int, _ValidatedPrefix](_MOST_HISTORIES)


class History:
    def __init__(self, messages: Any) -> None:
        """`messages` is as it was sent, and may be anything."""
        self._messages = messages
        self._text = b""
        self._start: _ValidatedPrefix | None = None
        if isinstance(messages, list) and len(messages) >= _FEWEST_MESSAGES:
            text = orjson.dumps(messages)
            if len(text) <= _MOST_BYTES:
                self._text, self._key = text, hash(orjson.dumps(messages[:2]))
                known = _sound.get(self._key)
                self._start = known if known and text.startswith(known.text) else None

    @property
    def is_partly_known(self) -> bool:
        return self._start is not None

    @property
    def unread(self) -> list[Json]:
        messages: list[Json] = self._messages
        return messages[self._start.length :] if self._start else messages

    def transcript(self) -> Transcript:
        transcript = self._start.transcript.copy() if self._start else Transcript()
        transcript.add_request(self.unread)
        # An empty message is sound only as long as it is the last.
        if self._text and not transcript.violations and self._messages[-1].get("content"):
            transcript.tokens()
            sound = _ValidatedPrefix(self._text[:-1], len(self._messages), transcript.copy())
            _sound.keep(self._key, sound)
        return transcript
