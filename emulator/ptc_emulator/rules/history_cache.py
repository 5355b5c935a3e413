"""Histories that broke no rule, kept so that only an agent's new messages need reading."""

from typing import Any, NamedTuple

import orjson

from ptc_emulator.conversation.reading import read_messages
from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.tokenizers import Tokenizer

_MIN_MESSAGES = 8  # Fewer are read in the time that it takes to look them up.
_MAX_BYTES = 2 << 20
_MAX_HISTORIES = 64


class _ValidatedPrefix(NamedTuple):
    text: bytes  # The messages as JSON, without the closing bracket.
    length: int
    transcript: Transcript


class HistoryCache(LruMap[int, _ValidatedPrefix]):
    """Keyed by the first two messages. An entry depends only on its text, so workspaces share."""

    def __init__(self) -> None:
        super().__init__(_MAX_HISTORIES)


class History:
    """A request's `messages`, split into a prefix that the cache knows and the unread rest."""

    def __init__(self, messages: Any, cache: HistoryCache) -> None:
        """`messages` is as it was sent, and may be anything."""
        self._messages = messages
        self._cache = cache
        self._text = b""
        self._prefix: _ValidatedPrefix | None = None
        if isinstance(messages, list) and len(messages) >= _MIN_MESSAGES:
            text = orjson.dumps(messages)
            if len(text) <= _MAX_BYTES:
                self._text, self._key = text, hash(orjson.dumps(messages[:2]))
                known = cache.get(self._key)
                self._prefix = known if known and text.startswith(known.text) else None

    @property
    def unread(self) -> list[Json]:
        messages: list[Json] = self._messages
        return messages[self._prefix.length :] if self._prefix else messages

    def transcript(self) -> Transcript:
        transcript = self._prefix.transcript.copy() if self._prefix else Transcript()
        read_messages(transcript, self.unread)
        return transcript

    def remember(self, transcript: Transcript, tokenizer: Tokenizer) -> None:
        """Cache this history's transcript, in which no rule found anything wrong."""
        # An empty message is valid only as long as it is the last.
        if self._text and self._messages[-1].get("content"):
            transcript.sizes(tokenizer)
            kept = transcript.copy()
            kept.findings = []
            self._cache.keep(
                self._key, _ValidatedPrefix(self._text[:-1], len(self._messages), kept)
            )
