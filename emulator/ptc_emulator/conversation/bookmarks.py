"""A bookmark: what a script needs to go on after a client has dropped a summarised history.

A summary on demand has it sealed in `signature`. One at a threshold has no such field, so the
workspace keeps the bookmark under the summary's text. In case that is forgotten, a summary that the
emulator wrote also ends with the place in the script.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

import orjson

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.ids import digest, origin_of
from ptc_emulator.wire.seals import seal, sealed_text

_PREFIX = "bookmark:"
_PLACE = re.compile(r"Bookmark: (\w{1,40})\Z")


class Bookmark(NamedTuple):
    call_id: str  # An id such as a call in the last pass would have had.
    found_tools: list[str]
    turn: list[tuple[str, Json]]  # The roles and blocks of the latest turn, as far as they fit.
    unread_from: int  # Where in `turn` the model last stopped writing.
    content_digest: str = ""
    changes_digest: str = ""

    @property
    def place(self) -> str:
        return f"Bookmark: {self.call_id}"

    def is_at_odds_with(self, other: "Bookmark") -> bool:
        """Whether they are of two conversations, which a script would go on with differently."""
        own, others = origin_of(self.call_id), origin_of(other.call_id)
        if not (own and others) or own.conversation == others.conversation:
            return False
        is_same_step = (own.script, own.step) == (others.script, others.step)
        return not is_same_step or _without_ids(self.turn) != _without_ids(other.turn)

    def sealed_for(self, block: Json) -> str:
        bound = self._replace(
            content_digest=content_digest(block), changes_digest=changes_digest(block)
        )
        return seal(_PREFIX.encode() + orjson.dumps(list(bound)))


def unsealed_bookmark(value: str | None) -> Bookmark | None:
    text = sealed_text(value or "")
    return Bookmark(*orjson.loads(text.removeprefix(_PREFIX))) if text.startswith(_PREFIX) else None


def bookmark_in(block: Json, look_up: Callable[[str], Bookmark | None]) -> Bookmark | None:
    """None for a block that the real API or the client wrote."""
    # Histories that were stored with release 0.2 have it in `encrypted_content`.
    sealed = block.get("signature") or block.get("encrypted_content")
    if bookmark := unsealed_bookmark(sealed) or look_up(block["content"]):
        return bookmark
    place = _PLACE.search(block["content"][-100:])
    return Bookmark(place[1], [], [], 0) if place else None


def is_synthetic(summary: str) -> bool:
    return bool(_PLACE.search(summary[-100:]))


def content_digest(block: Json) -> str:
    return f"{digest(block.get('content') or '', 64):x}"


def changes_digest(block: Json) -> str:
    """Covers the kind and subject of each change: SDKs add defaults to a tool's definition."""
    changes = [
        (change["type"], change["tool"].get("definition", change["tool"]).get("name"))
        for change in block.get("tool_changes") or ()
    ]
    return f"{digest(orjson.dumps(changes), 64):x}"


def _without_ids(turn: list[tuple[str, Json]]) -> list[Json]:
    return [block | {"id": None, "tool_use_id": None} for _, block in turn]
