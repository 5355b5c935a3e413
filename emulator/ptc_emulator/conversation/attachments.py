"""The images, documents and search results in a conversation."""

import base64
import binascii
from dataclasses import dataclass
from functools import cached_property

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.media import image_size, pdf_extent

ATTACHMENT_TYPES = frozenset({"image", "document", "search_result"})

_HEAD_CHARACTERS = 1400  # A PDF's signature may be anywhere in its first 1,024 bytes.


@dataclass(frozen=True)
class Attachment:
    """What is read from its data is read once, however often the history comes back."""

    block: Json
    path: str  # Such as `messages.2.content.0.tool_result.content.1`.
    from_toolset: bool = False  # Whether it answers a call of the computer or browser toolset.

    @property
    def type(self) -> str:
        return str(self.block["type"])

    @property
    def source(self) -> Json:
        return {"type": None} if self.type == "search_result" else self.block["source"]

    @property
    def asks_for_citations(self) -> bool:
        return bool((self.block.get("citations") or {}).get("enabled"))

    @cached_property
    def head(self) -> bytes | None:
        """The first bytes of its base64 data, or None if that is not base64."""
        text = "".join(self.source["data"][:_HEAD_CHARACTERS].split())
        try:
            return base64.b64decode(text[: len(text) // 4 * 4], validate=True)
        except (binascii.Error, ValueError):
            return None

    @cached_property
    def size(self) -> tuple[int, int]:
        """An inline image's width and height. Zeros if they are unknown."""
        is_inline = self.type == "image" and self.source["type"] == "base64"
        return (image_size(self.source["data"]) if is_inline else None) or (0, 0)

    @cached_property
    def pages(self) -> int:
        is_pdf = self.type == "document" and self.source["type"] == "base64"
        return pdf_extent(self.source["data"]).pages if is_pdf else 0
