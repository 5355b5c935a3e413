"""The size of an image and the extent of a PDF, read from base64 data without a library."""

import base64
import re
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_JPEG_SEGMENTS = 1000

_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_PDF_STREAM = re.compile(rb"stream\r?\n")
_PDF_STRING = re.compile(rb"\(([^()]*)\)|<([0-9A-Fa-f]+)>")
_PDF_TEXT_OPERATOR = re.compile(rb"T[jJ]\b")
_MAX_STREAM_BYTES = 1 << 18
_SAMPLED_STREAMS = 8


class PdfExtent(NamedTuple):
    pages: int
    characters: int


def image_size(data: str) -> tuple[int, int] | None:
    """The width and height of a PNG, GIF, WebP or JPEG image. Only its headers are decoded."""
    try:
        head = _read(data, 0, 30)
        if head.startswith(b"\x89PNG"):
            return struct.unpack_from(">II", head, 16)
        if head.startswith(b"GIF8"):
            return struct.unpack_from("<HH", head, 6)
        if head[8:12] == b"WEBP":
            return _webp_size(head)
        return _jpeg_size(data) if head.startswith(b"\xff\xd8") else None
    except (ValueError, struct.error):
        return None


def pdf_extent(data: str) -> PdfExtent:
    """A PDF's pages, and roughly how much text they hold, judged by the first few."""
    try:
        raw = base64.b64decode(data)
    except ValueError:
        return PdfExtent(1, 0)
    pages = len(_PDF_PAGE.findall(raw))
    sampled: list[int] = []
    for header, body in _pdf_streams(raw):
        if b"/ObjStm" in header:
            pages += len(_PDF_PAGE.findall(_inflated(header, body)))
        elif len(sampled) < _SAMPLED_STREAMS and not re.search(rb"/Length1|/Subtype", header):
            content = _inflated(header, body)
            if _PDF_TEXT_OPERATOR.search(content):
                strings = _PDF_STRING.findall(content)
                sampled.append(sum(len(plain) + len(coded) // 3 for plain, coded in strings))
    pages = max(pages, 1)
    is_partial = len(sampled) == _SAMPLED_STREAMS < pages
    return PdfExtent(pages, sum(sampled) * pages // len(sampled) if is_partial else sum(sampled))


def pdf_text(raw: bytes) -> str:
    """The strings that a PDF draws. Those in a font with an encoding of its own are garbled."""
    return b"\n".join(
        b"".join(plain for plain, _ in _PDF_STRING.findall(drawn))
        for header, body in _pdf_streams(raw)
        for drawn in _PDF_TEXT_OPERATOR.split(_inflated(header, body))[:-1]
    ).decode("latin-1")


def _read(data: str, offset: int, size: int) -> bytes:
    group, skipped = divmod(offset, 3)
    return base64.b64decode(data[group * 4 : (group + size // 3 + 2) * 4])[skipped:][:size]


def _webp_size(head: bytes) -> tuple[int, int]:
    if head[12:16] == b"VP8X":
        return int.from_bytes(head[24:27], "little") + 1, int.from_bytes(head[27:30], "little") + 1
    if head[12:16] == b"VP8L":
        bits = int.from_bytes(head[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", head, 26)
    return width & 0x3FFF, height & 0x3FFF


def _jpeg_size(data: str) -> tuple[int, int] | None:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        marker, length, height, width = struct.unpack(">xBHxHH", _read(data, offset, 9))
        if marker in _JPEG_FRAME_MARKERS:
            return width, height
        offset += 2 + length
    return None


def _pdf_streams(raw: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each stream's dictionary and its data."""
    position = 0
    while found := _PDF_STREAM.search(raw, position):
        end = raw.find(b"endstream", found.end())
        if end < 0:
            return
        start = max(raw.rfind(b"obj", position, found.start()), position)
        yield raw[start : found.start()], memoryview(raw)[found.end() : end]
        position = end + len(b"endstream")


def _inflated(header: bytes, body: memoryview) -> bytes:
    if b"/Filter" not in header:
        return bytes(body[:_MAX_STREAM_BYTES])
    try:
        if b"/ASCII85Decode" in header:  # As ReportLab writes, around the compression.
            text = bytes(body[:_MAX_STREAM_BYTES]).strip().removesuffix(b"~>")
            body = memoryview(base64.a85decode(text))
        return zlib.decompressobj().decompress(body, _MAX_STREAM_BYTES)
    except (zlib.error, ValueError):
        return b""
