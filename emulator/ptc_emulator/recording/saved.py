"""The files in which people keep API traffic, each read into plain exchanges."""

import base64
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

from ptc_emulator import text_files
from ptc_emulator.scripts.loading import ScriptError
from ptc_emulator.wire.blocks import Json
from ptc_emulator.yaml_limits import check_limits

FORMATS = (
    "responses as JSON, JSON Lines or a stream, a messages array, a request body, a journal, a VCR "
    "cassette, HAR, a recording of nock, WireMock, httpmock or httprr, or a list of requests with "
    "their responses"
)

# What recorders call a body, or the part of one that holds its bytes.
_BODY_FIELDS = (
    *("parsed_body", "events", "body", "content", "postData", "text", "string", "base64_string"),
    *("body_base64", "body_raw", "request_body", "jsonBody", "base64Body", "equalToJson"),
    "value",
)
_MESSAGES_URL = re.compile(r"/v1/messages(\?|$)")
_HTTPRR_HEADING = b"httprr trace v1\n"
_MAX_UNPACKED_BYTES = 1 << 28
_EVENT_DATA = re.compile(r"^data:(.*)$", re.MULTILINE)
_BEDROCK_CHUNK = re.compile(rb'\{"bytes":"([\w+/=]+)"')


class Exchange(NamedTuple):
    request: Json | None  # The body, where the file keeps it.
    response: Json | None  # The message. A saved history has none.


def parse(raw: bytes, name: str) -> Any:
    """The data of a file, which may be gzipped. Several YAML documents are read as one list."""
    if (raw := _unpacked(raw)).startswith(_HTTPRR_HEADING):
        return list(_httprr_calls(raw.removeprefix(_HTTPRR_HEADING)))
    try:
        found = _documents(text_files.decode(raw, name))
    except text_files.UnreadableText as error:
        raise ScriptError(str(error)) from None
    return found[0] if len(found) == 1 else found


def exchanges_in(data: Any) -> list[Exchange]:
    """The exchanges that gave a message. Errors and other endpoints are left out."""
    match data:
        case (
            {"interactions": [*calls]}
            | {"http_interactions": [*calls]}
            | {"exchanges": [*calls]}
            | {"mappings": [*calls]}
            | {"entries": [*calls]}
            | {"log": {"entries": [*calls]}}
        ):
            return exchanges_in(calls)
        case {"requests": [*requests], "responses": [*responses]}:  # As vcrpy holds them in memory.
            return [each for pair in zip(requests, responses, strict=True) for each in _sent(*pair)]
        case {"request": request, "response": response} | {"when": request, "then": response}:
            return _sent(request, response)
        case {"scope": _, "response": _} | {"body": _, "status": _}:  # nock's, or a response alone.
            return _sent(data, {"body": data.get("response", data.get("body"))})
        case {"type": "message" | "error"}:
            return exchanges_in([data])
        case [{"type": str()}, *_] if any(map(_is_response, data)):
            return [Exchange(None, message) for message in _messages(data)]
        case {"messages": [{"role": _}, *_]}:
            return [Exchange(data, None)]
        case [{"role": _}, *_]:
            return [Exchange({"messages": data}, None)]
        case [*items]:
            return [exchange for item in items for exchange in exchanges_in(item)]
    raise ScriptError(f"this is none of the formats that can be imported: {FORMATS}")


def _is_response(item: Json) -> bool:
    return item.get("type") in ("message", "message_start", "error")


def _sent(request: Json | None, response: Json | None) -> list[Exchange]:
    answer = _body(response)
    url = str(request and (request.get("uri") or request.get("url") or request.get("path")))
    if isinstance(answer, bytes) and _MESSAGES_URL.search(url):
        raise ScriptError(
            "a response is compressed in a way that can't be read, such as Brotli or Zstandard. "
            "Record it decoded (in vcrpy, with decode_compressed_response=True)"
        )
    if not (messages := list(_messages(answer))):
        return []
    body = _body(request)
    asked = body if isinstance(body, dict) and "messages" in body else None
    return [Exchange(asked, message) for message in messages]


def _body(side: Any) -> Any:
    """The body of a request or a response, however deep its recorder has put it."""
    match side:
        case {"type": "message"} | {"messages": _}:
            return side
        case {"bodyPatterns": [pattern, *_]}:
            return _body(pattern)
        case {"chunks": [*events]}:
            return _body_data("\n".join(events))
        case {"bodyFileName": name}:
            raise ScriptError(f"its response is kept in another file. Import that one: {name}")
        case dict():
            return next((_body(side[name]) for name in _BODY_FIELDS if side.get(name)), None)
    return _body_data(side)


def _httprr_calls(trace: bytes) -> Iterator[Json]:
    """Read Go's httprr format: two lengths, and then a raw HTTP request and response."""
    file = io.BytesIO(trace)
    while lengths := file.readline().split():
        request, response = (_http_body(file.read(int(length))) for length in lengths)
        yield {"request": {"body": request}, "response": {"body": response}}


def _http_body(wire: bytes) -> bytes:
    head, _, body = wire.partition(b"\r\n\r\n")
    if b"transfer-encoding: chunked" not in head.lower():
        return body
    file, chunks = io.BytesIO(body), []
    while size := int(file.readline(), 16):
        chunks.append(file.read(size))
        file.readline()
    return b"".join(chunks)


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
                events = []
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
            case {"type": "content_block_delta", "delta": {"content": summary}}:
                content[-1]["content"] = summary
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


class _Loader(yaml.CSafeLoader):
    """Reads the tags of other languages, such as Ruby's `!binary`, as plain data."""

    def construct_untagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return base64.b64decode(node.value) if tag == "!binary" else node.value


_Loader.add_multi_constructor("", _Loader.construct_untagged)


def _documents(text: str) -> list[Any]:
    """What a file of JSON, JSON Lines, server-sent events or YAML holds."""
    with suppress(ValueError):
        return [_json_in(text)]
    try:
        check_limits(text)
        return [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise ScriptError(f"this is neither JSON nor YAML that can be read: {problem}") from None


def _body_data(body: Any) -> Any:
    """A body as JSON or a list of events. What is neither stays text, or bytes."""
    match body:
        case [str(), *_]:  # Chunks, as nock and Polly.JS keep them.
            return _body_data(b"".join(map(_spelled_bytes, body)))
        case str():
            return _body_data(_spelled_bytes(body))
        case bytes():
            body = _unpacked(body)
            with suppress(ValueError):
                if b":event-type" in body[:200] and (chunks := _BEDROCK_CHUNK.findall(body)):
                    return [json.loads(base64.b64decode(chunk)) for chunk in chunks]
                body = body.decode("utf-8-sig")
                return _body_data(_json_in(body)) if body.lstrip()[:1] == "[" else _json_in(body)
    return body


def _unpacked(raw: bytes) -> bytes:
    """Undoes gzip or deflate, if either was used."""
    try:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        content = inflater.decompress(raw, _MAX_UNPACKED_BYTES)
    except zlib.error:
        return raw
    if inflater.unconsumed_tail:
        raise ScriptError(f"this unpacks to more than {_MAX_UNPACKED_BYTES >> 20} MB")
    return content or raw


def _json_in(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    if events := _EVENT_DATA.findall(text):
        # A stream may be cut in the middle of a line, or end in a proxy's `[DONE]`.
        return [json.loads(event) for event in events if event.strip().endswith("}")]
    return [json.loads(line) for line in text.split("\n") if line.strip()]


def _spelled_bytes(text: str) -> bytes:
    """The bytes that hex or base64 stands for. JSON and events are never mistaken for either."""
    with suppress(ValueError):
        return bytes.fromhex(text)
    with suppress(ValueError):
        return base64.b64decode(text.replace("\n", ""), validate=True)
    return text.encode(errors="replace")
