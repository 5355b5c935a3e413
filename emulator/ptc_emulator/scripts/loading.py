"""Reading scripts from YAML and JSON, and saying where a mistake is."""

import difflib
import json
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ptc_emulator.scripts import format as script_format
from ptc_emulator.scripts.faults import Fault
from ptc_emulator.scripts.format import Script

SUFFIXES = (".yaml", ".yml", ".json")

Location = tuple[str | int, ...]


class ScriptError(Exception):
    """The message names the file, line and field."""


class _Loader(yaml.CSafeLoader):
    """YAML that reads unquoted values as JSON would: `no`, `2027-01-02` and `007` stay text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012 - the base class's own registry

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.MappingNode):
                raise _problem_at(key, "a value that starts with {{ needs quotes around it")
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    raise _problem_at(key, f"`{key.value}` appears twice; is a `-` missing?")
                keys.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def script_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and file.is_file()
    )


def load_file(path: Path) -> list[Script]:
    """A script without a name gets its file's."""
    try:
        raw = path.read_bytes()
        is_json = path.suffix.lower() == ".json"
        documents = [json.loads(raw)] if is_json else list(yaml.load_all(raw, _Loader))
    except OSError as error:
        raise ScriptError(f"{path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise ScriptError(f"{path}:{error.lineno}: {error.msg}") from None
    except yaml.MarkedYAMLError as error:
        raise ScriptError(f"{path}:{_yaml_problem(error)}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        reason = getattr(error, "reason", error)
        raise ScriptError(f"{path}: not readable as UTF-8 text ({reason})") from None
    except RecursionError:
        raise ScriptError(f"{path}: nested too deeply") from None

    found = list(_each_script(documents))
    scripts = []
    for number, (start, data) in enumerate(found, 1):
        if isinstance(data, dict):
            data = {"name": path.stem if len(found) == 1 else f"{path.stem}-{number}", **data}
        scripts.append(_validate(data, lambda at, start=start: f"{path}:{_line(raw, start + at)}"))  # type: ignore[misc]
    return scripts


def parse_scripts(data: Any) -> list[Script]:
    """A script, or a list of them, that came as JSON."""
    if not isinstance(data, list):
        return [_validate(data, lambda _: "script")]
    return [_validate(item, lambda _, n=n: f"script {n}") for n, item in enumerate(data, 1)]  # type: ignore[misc]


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


def _each_script(documents: list[Any]) -> Iterator[tuple[Location, Any]]:
    for index, document in enumerate(documents):
        if isinstance(document, list):
            yield from (((index, position), item) for position, item in enumerate(document))
        elif document is not None:
            yield (index,), document


def _validate(data: Any, place: Callable[[Location], str]) -> Script:
    try:
        return Script.model_validate(data)
    except ValidationError as invalid:
        # A misspelt field also shows up as a missing one; the misspelling says more.
        errors = sorted(invalid.errors(), key=lambda error: error["type"] == "missing")
        lines = (f"{place(error['loc'])}: {describe(error)}" for error in errors[:10])
        raise ScriptError("\n".join(lines)) from None


def _line(raw: bytes, location: Location) -> int:
    """The line of the value at `location`, or of the nearest thing around it."""
    # JSON is YAML, apart from its escaped surrogates.
    text = re.sub(rb"\\u[dD]", rb"\\u0", raw)
    children: Sequence[Any] = list(yaml.compose_all(text, _Loader))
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


def _problem_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _yaml_problem(error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = error.problem or ""
    if "mapping values" in problem or "did not find expected key" in problem:
        problem += "; check the indentation, and quote text that holds `: ` or starts with `{{`"
    elif "cannot start any token" in problem:
        problem += "; indent with spaces, not tabs, and quote text that starts with a symbol"
    return f"{line}: {problem}"


def _field_names() -> set[str]:
    parts = (Script, script_format.Step, script_format.Match, script_format.Call, Fault)
    return {name for part in (*parts, script_format.Page) for name in part.model_fields}
