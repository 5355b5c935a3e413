"""Writes new output into the `expect` of script files, and leaves the rest of each as it is."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from ptc_emulator.scripts import yaml_reading
from ptc_emulator.scripts.loading import ScriptError, load_file, read_text, script_files
from ptc_emulator.wire.blocks import Json

_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def accept_output(paths: Iterable[Path], drifts: list[Json]) -> list[Json]:
    """Returns those of the `drifts`, from `output_drift` problems, whose script it found."""
    accepted = []
    for file in {file.resolve() for path in paths for file in script_files(path)}:
        text, encoding = read_text(file)
        changed = text
        for position, script in enumerate(load_file(file)):
            for drift in (each for each in drifts if each["script"] == script.content_digest):
                for field, value in drift["actual"].items():
                    changed = _with_value(changed, position, drift, field, value)
                accepted.append(drift)
        if changed != text:
            file.write_bytes(changed.encode(encoding))
    return accepted


def _with_value(text: str, position: int, drift: Json, field: str, value: str | int) -> str:
    def find(source: str) -> tuple[Any, Any]:
        step = _entry(_scripts_in(source)[position], "steps")[1].value[drift["step"]]
        expect = _entry(step, "expect")[1]
        is_list = isinstance(expect, yaml.SequenceNode)
        return _entry(expect.value[drift["execution"]] if is_list else expect, field)

    key, old = find(text)
    start, end = (yaml_reading.offset(text, mark) for mark in (old.start_mark, old.end_mark))
    if old.start_mark.line < key.start_mark.line or text[start] == "&":
        raise ScriptError(f"line {key.start_mark.line + 1}: `{field}` is shared; edit it by hand")
    end = start + len(text[start:end].rstrip())
    newline = "\r\n" if "\r\n" in text else "\n"
    for spelling in _spellings(value, key.start_mark.column + 2):
        changed = text[:start] + spelling.replace("\n", newline) + text[end:]
        try:
            if find(changed)[1].value == str(value):
                return changed
        except (yaml.YAMLError, LookupError):
            continue  # Such as a block inside braces.
    raise AssertionError("a quoted string can hold any text")


def _spellings(value: str | int, margin: int) -> Iterator[str]:
    """The most readable first."""
    if isinstance(value, str) and value.endswith("\n"):
        yield "|\n" + indent(value[:-1], " " * margin)
    quoted = json.dumps(value, ensure_ascii=False)
    yield _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", quoted)


def _scripts_in(text: str) -> list[Any]:
    nodes: list[Any] = []
    for document in yaml_reading.nodes(text):
        if isinstance(document, yaml.SequenceNode):
            nodes += document.value
        elif isinstance(document, yaml.MappingNode):
            nodes.append(document)
    return nodes


def _entry(mapping: Any, name: str) -> tuple[Any, Any]:
    """The nodes of a key and its value."""
    for key, value in mapping.value:
        if key.value == name:
            return key, value
    raise ScriptError(f"line {mapping.start_mark.line + 1}: `{name}` is shared; edit it by hand")
