"""Which conversation a request belongs to, and the ids that a conversation issues."""

from dataclasses import dataclass, field

from ptc_emulator.conversation.transcript import Transcript, newest_origin
from ptc_emulator.lru import LruMap, Quota
from ptc_emulator.scripts.format import Script
from ptc_emulator.wire import ids
from ptc_emulator.wire.blocks import block_identity

MAX_CONVERSATIONS = 4096
_TITLE_LENGTH = 200
_TOOL_ID_LENGTH = len("toolu_01") + 22


@dataclass(eq=False, slots=True)
class Conversation:
    """Only the journal and id generation rely on this; the next step follows from the history."""

    key: int
    ordinal: int  # Its place among the workspace's, from 1.
    salt: str
    title: str
    script: Script | None = None
    is_unscripted: bool = False  # The fallback answers it.
    invents_pages: bool = False  # The web has a page for whatever it looks for.
    # URLs that only code has seen, with where each came from: (source, tool name).
    urls_seen_by_code: dict[str, tuple[str, str]] = field(default_factory=dict)
    in_batch: bool = False
    shuffled_execution: str | None = None  # One whose calls all come in another order.
    points: dict[tuple[str, int], int] = field(default_factory=dict)  # Decisions, by kind and step.
    id: str = field(init=False)
    _serial: int = 0

    def __post_init__(self) -> None:
        self.id = f"{self.key:08x}"

    def opaque_id(self, prefix: str) -> str:
        self._serial += 1
        return ids.opaque_id(prefix, f"{self.salt}:{self._serial}")

    def tool_id(self, prefix: str, step: int, *, from_code: bool = False) -> str:
        self._serial += 1
        script = self.script.identity if self.script else 0
        return ids.tool_id(prefix, ids.Origin(self.key, script, step, from_code), self._serial)


class Conversations:
    def __init__(self, salt: str, quota: Quota) -> None:
        self.salt = salt
        self.by_key = LruMap[int, Conversation](quota)
        self._ordinal = 0
        self._by_history = LruMap[int, Conversation](quota)

    def claim(self, transcript: Transcript) -> Conversation:
        origin, _ = newest_origin(transcript)
        if origin:
            conversation = self.by_key.get(origin.conversation)
        else:
            conversation = self._by_history.pop(history_key(transcript), None)
        if conversation is None:
            # One that was forgotten comes back under its key, but must not repeat its ids.
            fresh = self._new_key()
            key, salt = origin.conversation if origin else fresh, f"{self.salt}:{fresh}"
            conversation = Conversation(
                key, self._ordinal, salt, transcript.opening[:_TITLE_LENGTH]
            )
        self.by_key.keep(conversation.key, conversation)
        return conversation

    def remember(self, conversation: Conversation, key: int) -> None:
        """Expect the conversation to go on from a history with this `history_key`."""
        self._by_history.keep(key, conversation)

    def mentioned_in(self, raw_request: bytes) -> Conversation | None:
        """For a request that was refused, and so could not be read properly."""
        start = raw_request.rfind(b"toolu_01")
        candidate = raw_request[start : start + _TOOL_ID_LENGTH].decode(errors="replace")
        origin = ids.origin_of(candidate)
        return self.by_key.get(origin.conversation) if origin else None

    def close(self) -> None:
        self.by_key.clear()
        self._by_history.clear()

    def _new_key(self) -> int:
        while True:
            self._ordinal += 1
            key = ids.digest(f"{self.salt}:{self._ordinal}", ids.CONVERSATION_BITS)
            if key not in self.by_key:
                return key


def history_key(transcript: Transcript) -> int:
    """What identifies a history that holds no tool id: its opening, and the last reply."""
    last = (
        block_identity(transcript.seen[transcript.unread_from - 1].block)
        if transcript.passes and transcript.seen
        else ""
    )
    return hash((transcript.opening, last))
