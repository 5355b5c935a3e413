"""`diagnostics`: where a request first differs from an earlier one, and so misses the cache."""

from collections.abc import Hashable
from typing import NamedTuple

import orjson

from ptc_emulator.conversation.request import Request
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.blocks import Json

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
