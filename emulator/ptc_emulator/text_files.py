"""Reads the text files that users give us: UTF-8, UTF-16 or UTF-32, with or without a mark.

The older encodings can't be told from one another for certain, so they are refused, not guessed.
"""

import json
from pathlib import Path

_ADVICE = "this is not UTF-8 but another encoding, such as Windows-1252 (cp1252); save it as UTF-8"


class UnreadableText(ValueError):
    """The message names the file and the cause."""


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableText(f"{path}: {error.strerror}") from None


def encoding_of(data: bytes) -> str:
    return json.detect_encoding(data)


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """The text of the file `name`. Give `encoding` only if the file itself declares one."""
    encoding = encoding or encoding_of(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        cause = _ADVICE if encoding == "utf-8" else f"this is not valid {encoding.upper()}"
        raise UnreadableText(f"{name}:{line}: {cause}") from None
    if "\0" in text:
        raise UnreadableText(f"{name}: this is binary, or UTF-16 with no mark; save it as UTF-8")
    return text
