"""Citations for scripted text, drawn from the web results that the model has seen."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.seals import seal, sealed_text

MAX_CITED_LENGTH = 150
_SENTENCE = re.compile(rf"\S[^.!?\n]{{0,{MAX_CITED_LENGTH - 2}}}[.!?]?")


class Source(NamedTuple):
    url: str
    title: str | None
    text: str
    document_index: int | None  # None for a search result.


def best_citation(text: str, transcript: Transcript) -> list[Json]:
    """The passage of this turn's results that shares most words with `text`, if any does."""
    scored = [
        (*_best_passage(text, source), source)
        for source in _sources(transcript, transcript.turn_from)
    ]
    shared, start, end, source = max(scored, key=lambda each: each[0], default=(0, 0, 0, None))
    return [_citation(source, start, end)] if source and shared else []


def citation_of(url: str, text: str, quote: str | None, transcript: Transcript) -> Json | None:
    source = next((source for source in _sources(transcript, 0) if source.url == url), None)
    if source is None:
        return None
    if quote is None:
        return _citation(source, *_best_passage(text, source)[1:])
    start = max(source.text.find(quote), 0)
    return _citation(source, start, start + len(quote)) | {"cited_text": quote}


def _sources(transcript: Transcript, start: int) -> Iterator[Source]:
    if not transcript.has_web_results:
        return
    documents = 0
    for index, entry in enumerate(transcript.seen):
        match entry.block:
            case {"type": "web_search_tool_result", "content": [*pages]} if index >= start:
                for page in pages:
                    text = sealed_text(page["encrypted_content"])
                    yield Source(page["url"], page["title"], text, None)
            case {"type": "web_fetch_tool_result", "content": {"url": url, "content": document}}:
                if index >= start and (document.get("citations") or {}).get("enabled"):
                    text = document["source"].get("data", "")
                    yield Source(url, document.get("title"), text, documents)
                documents += 1
            case {"type": "document"}:
                documents += 1


def _best_passage(text: str, source: Source) -> tuple[int, int, int]:
    wanted = _words(text)
    passages = (
        (len(wanted & _words(each[0])), *each.span()) for each in _SENTENCE.finditer(source.text)
    )
    return max(passages, key=lambda passage: passage[0], default=(0, 0, 0))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w{3,}|\d+", text.casefold()))


def _citation(source: Source, start: int, end: int) -> Json:
    cited = {"cited_text": source.text[start:end]}
    if source.document_index is None:
        index = seal(f"{source.url}#{start}".encode())
        location = {"url": source.url, "title": source.title, "encrypted_index": index}
        return {"type": "web_search_result_location", **cited, **location}
    return {
        "type": "char_location",
        **cited,
        "document_index": source.document_index,
        "document_title": source.title,
        "start_char_index": start,
        "end_char_index": end,
    }
