"""The files in which people keep API traffic, each read into plain exchanges."""

import base64
import gzip
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from ptc_emulator.scripts.loading import ScriptError
from ptc_emulator.wire.blocks import Json

FORMATS = (
    "responses as JSON, JSON Lines or a stream, a messages array, a request body, "
    "a journal, a VCR cassette or a recording with `exchanges`"
)

_EVENT_DATA = re.compile(r"^data:(.*)$", re.MULTILINE)
_GZIP_MAGIC = b"\x1f\x8b"


class Exchange(NamedTuple):
    request: Json | None  # The body, where the file keeps it.
    response: Json | None  # The message. A saved history has none.


def parse(raw: bytes) -> Any:
    """JSON, JSON Lines, server-sent events or YAML."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise ScriptError("this is not UTF-8 text") from None
    lines = _EVENT_DATA.findall(text) or text.split("\n")
    with suppress(ValueError):
        return json.loads(text)
    with suppress(ValueError):
        return [json.loads(line) for line in lines if line.strip()]
    try:
        return yaml.load(text, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise ScriptError(
            f"this is neither JSON nor YAML: {' '.join(str(error).split())}"
        ) from None


def exchanges_in(data: Any) -> list[Exchange]:
    """Those that gave a message. Errors and other endpoints hold nothing that Claude wrote."""
    match data:
        case {"interactions": [*calls]} | {"http_interactions": [*calls]} | {"exchanges": [*calls]}:
            return [
                Exchange(_body(call.get("request")), message)
                for call in calls
                for message in _messages(_body(call["response"]))
            ]
        case {"type": "message"} | [] | [{"type": str()}, *_]:
            return [Exchange(None, message) for message in _messages(data)]
        case {"messages": [*_]}:
            return [Exchange(data, None)]
        case [{"role": _}, *_]:
            return [Exchange({"messages": data}, None)]
    raise ScriptError(f"this is none of the formats that can be imported: {FORMATS}")


def _body(side: Json | None) -> Any:
    """A request's or response's body, under the names that recorders give it."""
    names = ("parsed_body", "events", "body", "content")
    body = next((side[name] for name in names if side and side.get(name)), None)
    match body:
        case {"base64_string": encoded}:
            body = base64.b64decode(encoded)
        case {"string": string}:
            body = string
    if isinstance(body, str):
        body = body.encode(errors="replace")
    if not isinstance(body, bytes):
        return body
    try:
        return parse(gzip.decompress(body) if body.startswith(_GZIP_MAGIC) else body)
    except (ScriptError, OSError, EOFError):
        return None  # Such as an upload or a download.


def _messages(data: Any) -> Iterator[Json]:
    """Whole messages, and those that a run of stream events adds up to. A cut stream gives none."""
    events: list[Json] = []
    for item in data if isinstance(data, list) else [data]:
        match item:
            case {"type": "message"}:
                yield item
            case {"type": "message_start"}:
                events = [item]
            case {"type": "message_stop"} if events:
                yield _assembled(events)
            case {"type": _} if events:
                events.append(item)


def _assembled(events: list[Json]) -> Json:
    message: Json = {**events[0]["message"]}
    content = message["content"] = [*message["content"]]
    source = ""
    for event in events[1:]:
        match event:
            case {"type": "content_block_start", "content_block": block}:
                content.append({**block})
            case {"type": "content_block_delta", "delta": {"partial_json": piece}}:
                source += piece
            case {"type": "content_block_delta", "delta": {"citation": citation}}:
                content[-1]["citations"] = [*(content[-1].get("citations") or ()), citation]
            case {"type": "content_block_delta", "delta": delta}:
                for field in delta.keys() & {"text", "thinking"}:
                    content[-1][field] += delta[field]
            case {"type": "content_block_stop"} if source:
                with suppress(ValueError):  # `max_tokens` can cut a call short.
                    content[-1]["input"] = json.loads(source)
                source = ""
            case {"type": "message_delta", "delta": delta}:
                message |= delta
    return message
