"""What a `compaction` block carries beside its summary.

A client may drop everything that was summarised, and a script must still find its next step. So
the block holds a bookmark, sealed in `signature` (on demand) or `encrypted_content` (at a
threshold). The real API sends no `encrypted_content` today, so a client may well drop it: the
emulator's own summaries therefore end with the bookmark's place too.
"""

import re
from typing import NamedTuple

import orjson

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.ids import digest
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

    def sealed_for(self, block: Json) -> str:
        bound = self._replace(
            content_digest=content_digest(block), changes_digest=changes_digest(block)
        )
        return seal(_PREFIX.encode() + orjson.dumps(list(bound)))


def unsealed_bookmark(value: str | None) -> Bookmark | None:
    text = sealed_text(value or "")
    return Bookmark(*orjson.loads(text.removeprefix(_PREFIX))) if text.startswith(_PREFIX) else None


def bookmark_in(block: Json) -> Bookmark | None:
    """None for a block that the real API or the client wrote."""
    if bookmark := unsealed_bookmark(block.get("signature") or block.get("encrypted_content")):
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
