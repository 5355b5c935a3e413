"""Prompt caching: which input tokens are read from the cache, and why a request missed it."""

from collections.abc import Hashable, Iterator
from hashlib import blake2b
from typing import NamedTuple

import orjson

from ptc_emulator.conversation.context import Context
from ptc_emulator.conversation.request import Request, skills_prompt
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


_MAX_FINGERPRINTS = 256
_OPTIONS = ("tool_choice", "thinking", "context_management", "output_config", "output_format")


class _Fingerprint(NamedTuple):
    parts: dict[str, Hashable]  # By the reason that a difference gives, in the order compared.
    blocks: int
    history: int  # The hash of those blocks.
    tokens: int


class CacheDiagnostics:
    def __init__(self) -> None:
        self._by_message = LruMap[str, _Fingerprint](_MAX_FINGERPRINTS)

    def diagnose(self, request: Request, message_id: str) -> Json | None:
        """The response's `diagnostics`. Only a request that asks for them is remembered."""
        asked = request.body.get("diagnostics")
        if asked is None:
            return None
        current = _fingerprint(request)
        self._by_message.keep(message_id, current)
        if not (previous_id := asked.get("previous_message_id")):
            return None
        reason = _miss_reason(request, current, self._by_message.get(previous_id))
        return {"cache_miss_reason": reason} if reason else None


def _miss_reason(
    request: Request, current: _Fingerprint, previous: _Fingerprint | None
) -> Json | None:
    if previous is None:
        return {"type": "previous_message_not_found"}
    changed = [kind for kind, value in current.parts.items() if value != previous.parts[kind]]
    if _history_hash(request, previous.blocks) != previous.history:
        changed.append("messages_changed")
    if not changed:
        return None
    if changed[0] == "unavailable":
        return {"type": "unavailable"}
    return {"type": changed[0], "cache_missed_input_tokens": previous.tokens}


def _fingerprint(request: Request) -> _Fingerprint:
    body, blocks = request.body, len(request.transcript.seen)
    parts = {
        "model_changed": (request.model.id, body.get("speed") or "standard"),
        "tools_changed": _hash(request.toolbox.definitions),
        "system_changed": _hash(request.system),
        "unavailable": (
            _hash([{name: body.get(name) for name in _OPTIONS}]),
            request.headers.betas,
        ),
    }
    return _Fingerprint(dict(parts), blocks, _history_hash(request, blocks), request.input_tokens())


def _history_hash(request: Request, blocks: int) -> int:
    return _hash([entry.block for entry in request.transcript.seen[:blocks]])


def _hash(blocks: list[Json]) -> int:
    """Moving a cache marker is no change."""
    unmarked = [{key: each[key] for key in each if key != "cache_control"} for each in blocks]
    return hash(orjson.dumps(unmarked))
