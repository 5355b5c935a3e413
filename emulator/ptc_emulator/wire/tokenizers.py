"""Stand-ins for Claude's two tokenizers, which are unpublished: a weight for each kind of byte."""

import math
import string
from bisect import bisect
from itertools import repeat
from zlib import adler32

import orjson

from ptc_emulator.wire.model_table import ModelInfo

_UNIT = 20  # Weights are kept in twentieths of a token.
_CHUNK_BYTES = 2048  # With weights below 32, a chunk's sum stays below Adler-32's modulus.
_SAMPLES, _SAMPLE_BYTES = 16, 256  # Two chunks in all.
_MAX_BYTES_IN_TWO_TOKENS = 11  # For text without words.
_PATCH_PIXELS = 28

# Of the first byte of a character outside ASCII: accents, other alphabets, CJK, emoji.
_LEAD_BYTES = {
    range(0xC2, 0xCE): 1.0,
    range(0xCE, 0xE0): 0.4,
    range(0xE0, 0xF0): 1.0,
    range(0xF0, 0xF8): 1.5,
}


class Tokenizer:
    def __init__(
        self, weights: dict[str, float], *, scale: float, image_edge: int, image_patches: int
    ) -> None:
        """`scale` is what the server's own prompts cost, compared with the older tokenizer."""
        table = bytearray(256)
        for characters, weight in weights.items():
            for character in characters:
                table[ord(character)] = round(weight * _UNIT)
        for lead_bytes, weight in _LEAD_BYTES.items():
            for byte in lead_bytes:
                table[byte] = round(weight * _UNIT)
        self._weights = bytes(table)
        self._space = table[ord(" ")]
        self._first_word = self._space + _UNIT // 2  # It follows no space. The half rounds.
        self._scale = scale
        self._image_edge = image_edge
        self._image_patches = image_patches

    def text(self, text: str) -> int:
        return self.encoded(text.encode())

    def texts(self, texts: list[str]) -> list[int]:
        """What `text` gives for each, at half the cost for a long list of short texts."""
        encoded = list(map(str.encode, texts))
        weighed = map(bytes.translate, encoded, repeat(self._weights))
        sums = [total & 0xFFFF for total in map(adler32, weighed, repeat(0))]
        extra, two, most = self._first_word, _UNIT * 2, _MAX_BYTES_IN_TWO_TOKENS
        return [
            ((weight if weight * most > size * two else size * two // most) + extra) // _UNIT
            if 0 < size <= _CHUNK_BYTES and "  " not in text
            else size and self.text(text)
            for text, size, weight in zip(texts, map(len, encoded), sums, strict=True)
        ]

    def json(self, value: object) -> int:
        return self.encoded(orjson.dumps(value))

    def encoded(self, data: bytes) -> int:
        """The tokens of UTF-8 text. A long text is judged by evenly spaced parts of it."""
        size = len(data)
        if size <= _CHUNK_BYTES:
            return (self._weigh(data) + self._first_word) // _UNIT if size else 0
        if size > 2 * _CHUNK_BYTES:
            starts = range(0, size - _SAMPLE_BYTES + 1, size // _SAMPLES)
            data = b"".join([data[start : start + _SAMPLE_BYTES] for start in starts])
        weight = self._weigh(data[:_CHUNK_BYTES]) + self._weigh(data[_CHUNK_BYTES:])
        return weight * size // (len(data) * _UNIT)

    def prompt(self, tokens: int) -> int:
        """The cost of one of the server's own prompts, given its cost on the older tokenizer."""
        return round(tokens * self._scale)

    def image(self, width: int, height: int) -> int:
        """One token for each patch, once the image is scaled down to the model's limits."""
        return _patches(*self.fitted(width, height))

    def fitted(self, width: int, height: int) -> tuple[int, int]:
        """The largest size of the same shape that the model reads, and at most this one."""
        longest = max(width, height, 1)

        def scaled(edge: int) -> tuple[int, int]:
            return max(round(width * edge / longest), 1), max(round(height * edge / longest), 1)

        edges = range(1, min(longest, self._image_edge) + 1)
        return scaled(bisect(edges, self._image_patches, key=lambda edge: _patches(*scaled(edge))))

    def within(self, text: str, tokens: int) -> str:
        """The start of `text` that fits in about so many tokens."""
        total = self.text(text)
        return text if total <= tokens else text[: len(text) * tokens // total]

    def _weigh(self, chunk: bytes) -> int:
        indentation = 2 * chunk.count(b"  ")
        # The low half of an Adler-32 checksum is the sum of the bytes, ten times faster than `sum`.
        weight = (adler32(chunk.translate(self._weights), 0) & 0xFFFF) - indentation * self._space
        least = (len(chunk) - indentation) * _UNIT * 2 // _MAX_BYTES_IN_TWO_TOKENS
        return max(weight, least)


def _patches(width: int, height: int) -> int:
    return math.ceil(width / _PATCH_PIXELS) * math.ceil(height / _PATCH_PIXELS)


OLDER = Tokenizer(
    {
        string.ascii_lowercase: 0.05,
        string.ascii_uppercase: 0.2,
        string.digits: 0.8,
        string.punctuation: 0.65,
        '"': 0.85,
        " ": 0.85,
        "\n\t": 0.95,
    },
    scale=1,
    image_edge=1568,
    image_patches=1568,
)
NEWER = Tokenizer(
    {
        string.ascii_lowercase: 0.25,
        string.ascii_uppercase: 0.7,
        string.digits: 1.1,
        string.punctuation: 0.9,
        " ": 0.45,
        "\n\t": 0.5,
    },
    scale=1.3,
    image_edge=2576,
    image_patches=4784,
)


def tokenizer_of(model: ModelInfo) -> Tokenizer:
    """Models from 4.7 on have the newer tokenizer, and so does one that we have never heard of."""
    return OLDER if () < model.version < (4, 7) else NEWER
