"""`tool_search_tool_regex` and `tool_search_tool_bm25`: find deferred tools."""

import asyncio
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.tools.base import Done, ToolContext, text_argument
from ptc_emulator.tools.ranking import Index, with_humps_split
from ptc_emulator.tools.regex_search import RegexSearch
from ptc_emulator.wire import server_tools
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.server_tools import ToolFailure

DEFAULT_LIMIT, MAX_LIMIT = 5, 10_000
MAX_QUERY_LENGTH = 500


class _Catalog:
    def __init__(self, toolbox: Toolbox) -> None:
        self.texts = [
            [tool.name, tool.description, *_argument_texts(tool.schema)]
            for tool in toolbox.deferred
        ]

    @cached_property
    def index(self) -> Index:
        return Index(
            (with_humps_split(name), with_humps_split(" ".join(rest))) for name, *rest in self.texts
        )


class ToolSearch:
    def __init__(self) -> None:
        self._catalog_of = lru_cache(maxsize=16)(_Catalog)
        self._regex = RegexSearch()

    async def run(self, call: Json, context: ToolContext) -> Done:
        toolbox = context.request.toolbox
        limit = call["input"].get("limit", DEFAULT_LIMIT)
        if type(limit) is not int or not 1 <= limit <= MAX_LIMIT:
            raise ToolFailure("invalid_tool_input", f"limit must be from 1 to {MAX_LIMIT}")
        if call["name"] == server_tools.REGEX_SEARCH:
            pattern = _bounded(call, "pattern", server_tools.MAX_PATTERN_LENGTH)
            hits = await self._regex.search(pattern, lambda: self._catalog_of(toolbox).texts)
        else:
            query = _bounded(call, "query", MAX_QUERY_LENGTH)
            hits = await asyncio.to_thread(lambda: self._catalog_of(toolbox).index.search(query))
        references = [
            {"type": "tool_reference", "tool_name": toolbox.deferred[position].name}
            for position in hits[:limit]
        ]
        content = {"type": "tool_search_tool_search_result", "tool_references": references}
        return Done({"content": content})


def _bounded(call: Json, name: str, most: int) -> str:
    text = text_argument(call, name)
    if len(text) > most:
        raise ToolFailure("invalid_tool_input", f"The {name} is longer than {most} characters")
    return text


def _argument_texts(schema: Any) -> Iterator[str]:
    """The names and descriptions of arguments, at any depth."""
    if isinstance(schema, list):
        for item in schema:
            yield from _argument_texts(item)
    elif isinstance(schema, dict):
        for keyword, value in schema.items():
            if keyword == "properties" and isinstance(value, dict):
                yield from value
                yield from _argument_texts(list(value.values()))
            elif keyword == "description" and isinstance(value, str):
                yield value
            elif isinstance(value, dict | list):
                yield from _argument_texts(value)
