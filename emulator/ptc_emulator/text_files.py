"""Reads and rewrites users' text files: UTF-8, UTF-16 or UTF-32, with or without a mark.

The older encodings can't be told from one another for certain, so they are refused, not guessed.
"""

import errno
import json
import os
import shutil
import sys
import tempfile
from contextlib import suppress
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


def replace(path: Path, data: bytes) -> None:
    """Give an existing file new content, whole or not at all."""
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "it is read-only")
    descriptor, name = tempfile.mkstemp(prefix=f".{path.name}.", dir=path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        shutil.copymode(path, draft)
        if sys.platform != "win32":  # Root in a container must not take over the host's files.
            with suppress(PermissionError):
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
