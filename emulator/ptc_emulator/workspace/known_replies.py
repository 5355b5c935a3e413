"""Recognises a script's own words in a history, which tells its step where no tool id does.

A reply is known by its words together with as much as is left of what came before them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ptc_emulator.conversation.transcript import Transcript, newest_origin
from ptc_emulator.journal.events import Event
from ptc_emulator.lru import LruMap, Quota
from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.variables import latest_prompt
from ptc_emulator.verdict.events import ReplyDelivered, StepStarted
from ptc_emulator.wire.blocks import Json


@dataclass(frozen=True, slots=True)
class KnownReply:
    script: Script
    step: int
    opening: int  # A hash of the first user message that it followed.
    after_history: bool  # The agent began its conversation with a history of its own.


class Recognition(NamedTuple):
    reply: KnownReply
    is_sure: bool  # Otherwise only the words are the same, which may be chance.
    is_trimmed: bool  # The first user message is gone.


class KnownReplies:
    def __init__(self, quota: Quota) -> None:
        self._replies = LruMap[int, KnownReply](quota)
        self._attempts = LruMap[int, int](quota)
        self._steps = LruMap[str | None, StepStarted](quota)  # The latest, by conversation.

    def observe(self, _: str, event: Event) -> None:
        if isinstance(event, StepStarted):
            self._steps.keep(event.conversation, event)
        elif isinstance(event, ReplyDelivered):
            started = self._steps.pop(event.conversation, None)
            if started and started.script:
                self._remember(started.script, started.step, event)

    def recognise(self, transcript: Transcript) -> Recognition | None:
        """The last reply in the history, if it ended in text that a script wrote here."""
        passes = transcript.passes[:-1] if transcript.is_prefilled else transcript.passes
        if not passes and transcript.summary_at is not None:
            reply = self._replies.get(hash(("summary", transcript.opening)))
            return Recognition(reply, is_sure=True, is_trimmed=True) if reply else None
        if not passes or passes[-1]:
            return None
        start, blocks = _last_reply(transcript)
        prompt, opening = latest_prompt(transcript, start), hash(transcript.opening)
        for rank, key in sorted(_keys(opening, start, prompt, blocks)):
            if reply := self._replies.get(key):
                is_sure = rank < _WORDS_ALONE or start == 0
                # A stored example may well be answered in the very words that a script uses.
                if is_sure or not reply.after_history:
                    return Recognition(reply, is_sure, reply.opening != opening)
        return None

    def remember_summary(self, summary: str, script: Script, step: int) -> None:
        """For an agent that keeps nothing but the words of a summary, which followed `step`."""
        known = KnownReply(script, step, hash(summary), after_history=False)
        self._replies.keep(hash(("summary", summary)), known)

    def attempt(self, script: Script, transcript: Transcript) -> int:
        """Which time this is that the script answers this prompt after this history, from 1."""
        begun = self._attempts.get(_turn_key(script, transcript), 0)
        return begun + 1 if _opens_turn(transcript) else max(begun, 1)

    def close(self) -> None:
        for each in (self._replies, self._attempts, self._steps):
            each.clear()

    def _remember(self, script: Script, step: int, reply: ReplyDelivered) -> None:
        transcript = reply.request.transcript
        if _opens_turn(transcript):
            turn = _turn_key(script, transcript)
            self._attempts.keep(turn, self._attempts.get(turn, 0) + 1)
        if reply.stop_reason in ("tool_use", "pause_turn"):
            return
        if earlier := self.recognise(transcript):
            after_history = earlier.reply.after_history
        else:
            origin, later_passes = newest_origin(transcript)
            after_history = bool(later_passes) and origin is None
        known = KnownReply(script, step, hash(transcript.opening), after_history)
        start, prompt = len(transcript.seen), latest_prompt(transcript)
        for _, key in _keys(known.opening, start, prompt, reply.content):
            self._replies.keep(key, known)


_WHOLE_HISTORY, _WITH_PROMPT, _WORDS_ALONE = range(3)


def _keys(opening: int, start: int, prompt: str, blocks: list[Json]) -> Iterator[tuple[int, int]]:
    """Clients join a reply's text blocks in their own ways, or keep only the last."""
    texts = ["".join(block["text"].split()) for block in blocks if block["type"] == "text"]
    for words in {"".join(texts), *texts[-1:]} - {""}:
        yield _WHOLE_HISTORY, hash((opening, start, prompt, words))
        if prompt:
            yield _WITH_PROMPT, hash((prompt, words))
        yield _WORDS_ALONE, hash(words)


def _last_reply(transcript: Transcript) -> tuple[int, list[Json]]:
    """Where in `seen` the last assistant message begins, a prefill apart, and its blocks."""
    seen, end = transcript.seen, len(transcript.seen)
    # A request for a summary ends on a whole reply, and one that follows a summary on none.
    is_unfinished = transcript.is_prefilled or transcript.summary_at == end - 1
    while is_unfinished and end and seen[end - 1].role == "assistant":
        end -= 1
    while end and seen[end - 1].role != "assistant":
        end -= 1
    start = end
    while start and seen[start - 1].role == "assistant":
        start -= 1
    return start, [entry.block for entry in seen[start:end]]


def _opens_turn(transcript: Transcript) -> bool:
    return transcript.unread_from <= transcript.turn_from or transcript.is_prefilled


def _turn_key(script: Script, transcript: Transcript) -> int:
    """The turn's prompt, and the block before it."""
    seen, start = transcript.seen, transcript.turn_from
    texts = [seen[start - 1].block.get("text")] if start else []
    for index in range(start, len(seen)):
        if seen[index].role == "assistant":
            break
        texts.append(seen[index].block.get("text"))
    return hash((script.identity, transcript.opening, start, *texts))
