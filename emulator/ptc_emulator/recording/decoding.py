"""From saved bytes to data: a whole file, or one body as a recorder has wrapped it."""

import base64
import json
import re
import zlib
from contextlib import suppress
from typing import Any

import yaml

from ptc_emulator.scripts.loading import ScriptError

_MAX_UNPACKED_BYTES = 1 << 28
_EVENT_DATA = re.compile(r"^data:(.*)$", re.MULTILINE)
_BEDROCK_CHUNK = re.compile(rb'\{"bytes":"([\w+/=]+)"')


class _Loader(yaml.CSafeLoader):
    """Reads the tags of other languages, such as Ruby's `!binary`, as plain data."""

    def construct_untagged(self, tag: str, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return base64.b64decode(node.value) if tag == "!binary" else node.value


_Loader.add_multi_constructor("", _Loader.construct_untagged)


def documents(raw: bytes) -> list[Any]:
    """What a file of JSON, JSON Lines, server-sent events or YAML holds. It may be gzipped."""
    raw = unpacked(raw)
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        raise ScriptError("this is not UTF-8 text") from None
    with suppress(ValueError):
        return [_json_in(text)]
    try:
        return [each for each in yaml.load_all(text, _Loader) if each is not None]
    except yaml.YAMLError as error:
        problem = " ".join(str(error).split())
        raise ScriptError(f"this is neither JSON nor YAML: {problem}") from None


def body_data(body: Any) -> Any:
    """A body as JSON or a list of events. What is neither stays text, or bytes."""
    match body:
        case [str(), *_]:  # Chunks, as nock and Polly.JS keep them.
            return body_data(b"".join(map(_spelled_bytes, body)))
        case str():
            return body_data(_spelled_bytes(body))
        case bytes():
            body = unpacked(body)
            with suppress(ValueError):
                if b":event-type" in body[:200] and (chunks := _BEDROCK_CHUNK.findall(body)):
                    return [json.loads(base64.b64decode(chunk)) for chunk in chunks]
                body = body.decode("utf-8-sig")
                return body_data(_json_in(body)) if body.lstrip()[:1] == "[" else _json_in(body)
    return body


def unpacked(raw: bytes) -> bytes:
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
