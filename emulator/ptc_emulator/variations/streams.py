"""Other shapes in which the same response may be sent."""

from collections.abc import Callable, Iterable

from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.stream import Splitter

Reshaper = Callable[[Json], Iterable[Json]]  # From an event to those sent in its place.

_NEW_FIELD = {"added_later": {"note": "made up by the audit"}}


def _with_pings(event: Json) -> list[Json]:
    return [event] if event["type"] == "message_stop" else [event, {"type": "ping"}]


def _with_new_event(event: Json) -> list[Json]:
    follows = event["type"] in ("message_start", "content_block_start")
    return [event, {"type": "added_later"}] if follows else [event]


def _with_new_field(event: Json) -> list[Json]:
    if event["type"] == "message_start":
        return [event | {"message": with_new_field(event["message"])}]
    return [with_new_field(event) if event["type"] == "message_delta" else event]


def with_new_field(message: Json) -> Json:
    """Blocks get none: they are sent back, and the API would have to know the field by then."""
    return message | _NEW_FIELD | {"usage": message["usage"] | _NEW_FIELD}


RESHAPERS: dict[str, Reshaper] = {
    "pings": _with_pings,
    "new_event": _with_new_event,
    "new_field": _with_new_field,
}
SPLITTERS: dict[str, Splitter] = {
    "tiny_deltas": list,
    "whole_deltas": lambda text: [text] if text else [],
}
