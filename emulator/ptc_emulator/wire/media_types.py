"""Media types by file name, the same on every machine.

The `mimetypes` module's own functions ask the system: on Windows a CSV file can be an Excel sheet.
"""

from functools import cache
from mimetypes import MimeTypes

_OFFICE = "application/vnd.openxmlformats-officedocument."
_NOT_IN_EVERY_PYTHON = {
    ".docx": f"{_OFFICE}wordprocessingml.document",
    ".md": "text/markdown",
    ".pptx": f"{_OFFICE}presentationml.presentation",
    ".webp": "image/webp",
    ".xlsx": f"{_OFFICE}spreadsheetml.sheet",
    ".yaml": "application/yaml",
}


def media_type_of(filename: str) -> str | None:
    return _table().guess_type(filename)[0]


def extension_of(media_type: str) -> str | None:
    return _table().guess_extension(media_type)


@cache
def _table() -> MimeTypes:
    table = MimeTypes()
    for extension, media_type in _NOT_IN_EVERY_PYTHON.items():
        table.add_type(media_type, extension)
    return table
