"""Prompt caching: which of a pass's input tokens are read from the cache, and which written."""

from collections.abc import Iterator
from hashlib import blake2b

import orjson

from ptc_emulator.conversation.context import Context
from ptc_emulator.conversation.request import Request
from ptc_emulator.conversation.skills import skills_prompt
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.blocks import Json, block_identity, blocks_of
from ptc_emulator.wire.usage import Usage
from ptc_emulator.workspace.clock import Clock

MIN_CACHED_TOKENS = 1024
_LOOK_BACK_BLOCKS = 20
_MAX_PREFIXES = 8192
_LIFETIMES = {"5m": 300, "1h": 3600}


class PromptCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._prefixes = LruMap[bytes, tuple[float, float]](_MAX_PREFIXES)  # (last use, lifetime)

    def input_usage(self, request: Request) -> Usage:
        context = request.context()
        usage = Usage(input=context.tokens)
        if not _has_markers(request):
            return usage
        now = self._clock.now()
        prefixes = list(_prefixes(request, context))
        marked = [
            (index, ttl)
            for index, (_, size, ttl) in enumerate(prefixes)
            if ttl and size >= MIN_CACHED_TOKENS
        ]
        for index, _ in marked:
            for key, size, _ in prefixes[max(index - _LOOK_BACK_BLOCKS, 0) : index + 1]:
                last_use, lifetime = self._prefixes.get(key, (0, 0))
                if last_use + lifetime > now:
                    self._prefixes.keep(key, (now, lifetime))
                    usage.cache_read = max(usage.cache_read, size)
        cached = usage.cache_read
        for index, ttl in marked:
            key, size, _ = prefixes[index]
            self._prefixes.keep(key, (now, _LIFETIMES[ttl]))
            written = max(size - cached, 0)
            usage.cache_write_1h += written if ttl == "1h" else 0
            usage.cache_write_5m += written if ttl == "5m" else 0
            cached += written
        usage.input -= cached
        return usage


def _has_markers(request: Request) -> bool:
    in_preamble = any(part.get("cache_control") for part in (request.body, *request.system))
    return (
        in_preamble
        or bool(request.declared_toolbox.cache_markers)
        or request.transcript.has_cache_markers
    )


def _prefixes(request: Request, context: Context) -> Iterator[tuple[bytes, int, str | None]]:
    """For each block: a digest of the prompt up to it, its tokens, and its marker's lifetime."""
    toolbox = request.declared_toolbox
    tools = [(tool.name, tool.description, tool.schema) for tool in toolbox.visible(())]
    running = blake2b(
        orjson.dumps([request.model.id, tools, skills_prompt(request.skills)]), digest_size=16
    )
    size = request.server_prompt_tokens()
    yield running.digest(), size, _ttl(*toolbox.cache_markers[-1:])
    blocks = [(block, request.tokenizer.text(block["text"])) for block in request.system]
    blocks += [(entry.block, tokens) for entry, tokens in context.sized_blocks()]
    for number, (block, block_size) in enumerate(blocks, 1):
        running.update(f"{block['type']}:{block_identity(block)}".encode())
        size += block_size
        automatic = request.body.get("cache_control") if number == len(blocks) else None
        yield running.digest(), size, _ttl(_marker(block) or automatic)


def _marker(block: Json) -> Json | None:
    parts = blocks_of(block.get("content")) if block["type"] == "tool_result" else ()
    return next(filter(None, (part.get("cache_control") for part in (block, *parts))), None)


def _ttl(marker: Json | None = None) -> str | None:
    return ("1h" if marker.get("ttl") == "1h" else "5m") if isinstance(marker, dict) else None
