"""The texts by which the filter finds a row."""

from collections.abc import Iterator

from ptc_emulator.inspector.activity import prompts_in
from ptc_emulator.wire.blocks import Json

_TERM_LENGTH = 20_000
_FIELDS_BY_KIND = {
    "request": ("model",),
    "pass": ("script",),
    "call": ("name",),
    "error": ("status", "message", "rule", "path"),
    "fault": ("type",),
    "container": ("id", "change"),
    "skill": ("name",),
    "batch": ("id", "detail"),
    "notice": ("message",),
}


class SearchTerms:
    def __init__(self) -> None:
        self._terms: set[str] = set()

    def add_entry(self, entry: Json) -> None:
        self._add(*(entry[name] for name in _FIELDS_BY_KIND.get(entry["kind"], ())))
        self._add(*prompts_in(entry.get("saw", [])))
        self._add(*(block.get("text") for block in entry.get("wrote", ())))

    def add_request(self, body: object) -> None:
        """For one that no pass read. It may have any shape, as it may have been refused for it."""
        self._add(*_texts_in(body))

    def __contains__(self, word: str) -> bool:
        return any(word in term for term in self._terms)

    def _add(self, *values: object) -> None:
        self._terms.update(str(value)[:_TERM_LENGTH].casefold() for value in values if value)


def _texts_in(value: object) -> Iterator[str]:
    match value:
        case str():
            yield value
        case list():
            for item in value:
                yield from _texts_in(item)
        case dict():
            names = ("model", "tools", "name", "messages", "content", "text")
            yield from _texts_in([value.get(name) for name in names])
