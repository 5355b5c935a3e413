"""Reading scripts from YAML and JSON, and saying where a mistake is."""

import difflib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ptc_emulator.scripts.format import (
    CallSpec,
    Expectation,
    Match,
    McpTool,
    Page,
    Passage,
    Script,
    Step,
    StepUsage,
    ToolSearch,
)
from ptc_emulator.scripts.yaml_reading import YamlText
from ptc_emulator.text_files import UnreadableText, read_text
from ptc_emulator.variations.faults import Fault

SUFFIXES = (".yaml", ".yml", ".json")

P = TypeVar("P", Script, Step)
Location = tuple[str | int, ...]
Stamp = tuple[int, ...]  # First, when the file was modified.

# What the parser reports, what is written there, and the advice. The first that fits is given.
_CAUSES = [
    ("", r"^```", "remove the Markdown fence around the script"),
    ("", r"(^ *|[:-])\u00a0", "replace the no-break space with an ordinary one"),
    ("token|tab", r"^ *\t", "indent with spaces, not tabs"),
    ("", r"(^|[:,\[{])\s*[\u2018\u201c]", "replace the curly quotes with straight ones"),
    ("^Expecting|^Extra", r"(^|\s)(//|/\*|#)", "JSON has no comments, but YAML does"),
    ("^Expecting", r",\s*[]}]", "JSON allows no comma before a closing bracket"),
    ("expected ',' or", r"[{\[].*\s#", "quote text that holds ` #`"),
    ("cannot start any token", "", "quote text that starts with a symbol"),
    (
        "mapping values",
        r"\b(code|bash): +[^|>\s].*: ",
        "write a program that holds `: ` after `|`, on its own lines",
    ),
    (
        "mapping values|did not find expected key",
        "",
        "check the indentation, and quote text that holds `: ` or starts with `{{`",
    ),
]


class ScriptError(Exception):
    """The message names the file, line and field."""


def script_files(path: Path) -> list[Path]:
    return sorted(map(Path, file_stamps(path))) if path.is_dir() else [path]


def file_stamps(path: str | Path) -> dict[str, Stamp]:
    """The script files at or beneath `path`, each with what an edit would change."""
    stamps: dict[str, Stamp] = {}
    try:
        with os.scandir(path) as entries:
            for entry in entries:
                name = entry.name.lower()
                if name.startswith(".") or name.endswith(".schema.json"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    stamps |= file_stamps(entry.path)
                elif name.endswith(SUFFIXES) and entry.is_file():
                    stamps |= _stamp(entry.path)
    except OSError:
        return _stamp(os.fspath(path))
    return stamps


def load_file(path: Path, owners: dict[str, Path] | None = None) -> list[Script]:
    """The scripts in a file. One without a name gets the file's.

    `owners` says which file has each name so far. A name that is taken is made distinct, since
    a script replaces any other of its name.
    """
    try:
        return load_text(path, read_text(path), owners)
    except UnreadableText as error:
        raise ScriptError(str(error)) from None


def load_text(path: Path, text: str, owners: dict[str, Path] | None = None) -> list[Script]:
    """The scripts that the file at `path` would hold with this content."""
    documents, notices = _parse(path, text)
    found = list(_each_script(documents))

    def place(start: Location, field: Location) -> str:
        return f"{path}:{_line(text, start + field)}"

    scripts = []
    for number, (start, data) in enumerate(found, 1):
        if isinstance(data, dict):
            data = {"name": path.stem if len(found) == 1 else f"{path.stem}-{number}", **data}
        scripts.append(_validate(data, partial(place, start), Script))
    lines = [f"{path}:{line}: {notice}" for line, notice in notices]
    for script in scripts:
        script.notices = lines
    _name_apart(scripts, path.resolve(), {} if owners is None else owners)
    return scripts


def parse_scripts(data: Any) -> list[Script]:
    """A script, or a list of them, that came as JSON."""
    if not isinstance(data, list):
        return [_validate(data, "script", Script)]
    scripts = [_validate(item, f"script {number}", Script) for number, item in enumerate(data, 1)]
    for name, uses in Counter(script.name for script in scripts).most_common(1):
        if uses > 1:
            raise ScriptError(f"{uses} of these scripts are named '{name}'; only one would be kept")
    return scripts


def parse_literal_step(data: Any, place: str) -> Step:
    """A step that a function gave. Its text is final, so it holds no template."""
    if isinstance(data, dict) and "when" in data:
        raise ScriptError(f"{place}: a function's step has no `when`; use `if`")
    return _validate(data, place, Step, {"literal": True})


def describe(error: ErrorDetails) -> str:
    """One of pydantic's errors, as a line that names the field."""
    field = ".".join(map(str, error["loc"]))
    reason = error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(str(error["loc"][-1]), _field_names(), n=1)
        reason = "unknown field" + (f"; did you mean `{close[0]}`?" if close else "")
    elif error["type"] == "model_type":
        reason = "should be a mapping of fields"
    return f"{field}: {reason}" if field else reason


def _stamp(file: str) -> dict[str, Stamp]:
    try:
        status = os.stat(file)  # noqa: PTH116 - a `Path` would take three times as long
    except OSError:
        return {}  # Deleted, perhaps by an editor that is about to write it again.
    return {file: (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)}


def _name_apart(scripts: list[Script], file: Path, owners: dict[str, Path]) -> None:
    place, names = f"{file.parent.name}/{file.name}", set()
    for position, script in enumerate(scripts, 1):
        numbered = (f"{script.name} ({place}, {number})" for number in count(position))
        for name in chain([script.name, f"{script.name} ({place})"], numbered):
            if name not in names and owners.setdefault(name, file) == file:
                script.name = name
                names.add(name)
                break


def _parse(path: Path, text: str) -> tuple[list[Any], list[tuple[int, str]]]:
    """The file's documents, and notices with their lines."""
    try:
        if path.suffix.lower() != ".json":
            source = YamlText(text)
            return source.documents(), source.notices
        return [json.loads(text, object_pairs_hook=_without_repeats)] if text.strip() else [], []
    except json.JSONDecodeError as error:
        line, problem = error.lineno, error.msg
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = error.problem or ""
    except yaml.reader.ReaderError as error:
        line, problem = text.encode().count(b"\n", 0, error.position) + 1, error.reason
    except RecursionError:
        raise ScriptError(f"{path}: nested too deeply") from None
    except ValueError as error:
        raise ScriptError(f"{path}: {error}") from None
    raise ScriptError(f"{path}:{line}: {problem}{_likely_cause(problem, text, line)}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"`{repeated}` appears twice in one object")
    return mapping


def _likely_cause(problem: str, text: str, line: int) -> str:
    # A parser often notices on the line after the mistake.
    nearby = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    causes = (
        cause
        for reported, written, cause in _CAUSES
        if re.search(reported, problem) and re.search(written, nearby, re.MULTILINE)
    )
    return next((f"; {cause}" for cause in causes), "")


def _each_script(documents: list[Any]) -> Iterator[tuple[Location, Any]]:
    for index, document in enumerate(documents):
        if isinstance(document, list):
            yield from (((index, position), item) for position, item in enumerate(document))
        elif document is not None:
            yield (index,), document


def _validate(
    data: Any, place: str | Callable[[Location], str], part: type[P], context: object = None
) -> P:
    try:
        return part.model_validate(data, context=context)
    except ValidationError as invalid:
        # A misspelt field also shows up as a missing one; the misspelling says more.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] == "missing")
        lines = (
            f"{place if isinstance(place, str) else place(error['loc'])}: {describe(error)}"
            for error in errors[:10]
        )
        raise ScriptError("\n".join(lines)) from None


def _line(text: str, location: Location) -> int:
    """The line of the value at `location`, or of the nearest thing around it."""
    try:
        children: Sequence[Any] = YamlText.locating(text).nodes
    except yaml.YAMLError:
        return 1  # JSON may also be laid out in ways that YAML forbids.
    node = children[int(location[0])]
    line: int = node.start_mark.line
    for part in location[1:]:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == part:
                    node, line = value, key.start_mark.line
    return line + 1


def _field_names() -> set[str]:
    parts = (
        Script,
        Step,
        Expectation,
        StepUsage,
        Match,
        Passage,
        CallSpec,
        ToolSearch,
        Fault,
        Page,
        McpTool,
    )
    return {name for part in parts for name in part.model_fields}
