"""YAML as a script's author means it. Where YAML would quietly read something else, an error."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise
from textwrap import dedent
from typing import Any

import yaml

_TAG = "tag:yaml.org,2002:"
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
# A number such as 1e-6 or 5e10, though not an id such as 1234e56.
_EXPONENT = re.compile(r"-?((0|[1-9]\d*)[eE][-+]\d+|[1-9][eE]\d\d?|[1-9]\d\d?[eE]\d)$", re.ASCII)

_DATA = {"input", "input_schema", "editor", "vars"}  # Beneath these, the keys are the author's own.
_HOLDS_NUMBERS = {"input", "input_schema", "fault", "vars"}
_PROGRAMS = {"code", "bash", "file_text"}
# No value of these holds a space, so whatever follows one is a comment.
_ONE_WORD = {
    *("$schema", "name", "server", "toolset", "tool", "model", "url", "web_fetch", "cite"),
    *("variant", "stop_reason", "fault", "type", "error_code", "when"),
}
# `#1234` or `#general`, though not `# why`, `#TODO` or a comment that is set well apart.
_HASH_IN_TEXT = re.compile(r"[ \t]+#\d|[ \t]#+(?!TODO|FIXME|NOTE|XXX|noqa)[^\s#]")
_PROPERTY = re.compile(r"(?:!|&(\S+)) +(?=\S)")
_QUOTED = re.compile(r""""(\\.|[^"\\])*"|'(\\.|[^'\\])*'|\\.""")


class _Loader(yaml.CSafeLoader):
    """Reads unquoted values as JSON would: `no`, `2027-01-02` and `007` stay text."""

    yaml_implicit_resolvers = {}  # noqa: RUF012 - the base class's own registry


for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"({_pattern})$"), None)


def documents(text: str) -> Iterator[Any]:
    """Raises `yaml.YAMLError`, also for a value that would not be read as it was written."""
    source = _Source(text)
    for node in yaml.compose_all(text, _Loader):
        source.review(node, ())
        yield _Loader("").construct_document(node)


def nodes(text: str) -> list[Any]:
    """The tree of each document, which says where its values are."""
    # JSON is YAML, apart from its escaped surrogates and the control characters that it allows.
    text = re.sub(r"(?<=\\u)[dD](?=[89a-fA-F])|[\x7f-\x9f\ufffe\uffff]", "0", text)
    return list(yaml.compose_all(text, _Loader))


def offset(text: str, mark: yaml.Mark) -> int:
    starts = [0, *(each.end() for each in _LINE_BREAK.finditer(text)), len(text)]
    return starts[mark.line] + mark.column


class _Source:
    def __init__(self, text: str) -> None:
        self._text = text
        self._lines = [*_LINE_BREAK.split(text), ""]
        self._reviewed: set[yaml.Node] = set()  # Aliases can repeat a node without end.

    def review(self, node: yaml.Node, path: tuple[str, ...]) -> None:
        if node in self._reviewed:
            return
        self._reviewed.add(node)
        if isinstance(node, yaml.MappingNode):
            self._review_keys(node)
            for key, value in node.value:
                self.review(value, (*path, str(key.value)))
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self.review(item, path)
        elif isinstance(node, yaml.ScalarNode) and path:
            if (
                problem := self._cut_short(node, path)
                or self._folded(node, path)
                or self._lost_start(node)
            ):
                raise _error_at(node, problem)
            if not node.style and _EXPONENT.match(node.value) and _HOLDS_NUMBERS.intersection(path):
                node.tag = _TAG + "float"

    def _review_keys(self, mapping: yaml.MappingNode) -> None:
        keys = set()
        for key, value in mapping.value:
            if isinstance(key, yaml.MappingNode):
                raise _error_at(key, "a value that starts with {{ needs quotes around it")
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in keys:
                raise _error_at(key, f"`{key.value}` appears twice; is a `-` missing?")
            keys.add(key.value)
            if _is_absent(value) and not self._after(key).lstrip().startswith(":"):
                raise _error_at(
                    key,
                    f"`{key.value}` would be a key with no value; inside {{ }}, quote text that "
                    "holds a comma, and put a space after each colon",
                )

    def _cut_short(self, node: yaml.ScalarNode, path: tuple[str, ...]) -> str | None:
        if node.style:
            return None
        value, rest = node.value, self._after(node)
        is_data, field = bool(_DATA.intersection(path)), path[-1]
        is_program = not is_data and field in _PROGRAMS
        if is_program and rest.startswith(",") and value.count("(") > value.count(")"):
            return f"inside [ ], the comma ends the code at `{value}`; put it in quotes"
        if not rest.lstrip().startswith("#"):
            return None
        is_cut: object
        if not value:
            is_cut = re.match(r"\s*#+[^\s#]", rest) or field == "thinking" or "match" in path[-2:-1]
        elif is_program:  # There it starts a comment anyway, unless a string is still open.
            is_cut = re.search("[\"']", _QUOTED.sub("", value))
        else:
            is_prose = node.tag == _TAG + "str" and (is_data or field not in _ONE_WORD)
            is_cut = is_prose and _HASH_IN_TEXT.match(rest)
        if not is_cut:
            return None
        return (
            f"YAML would drop `{rest.strip()}` from `{field}` as a comment; put the text in quotes"
            + (", or a space after the # of a comment" if value else "")
        )

    def _folded(self, node: yaml.ScalarNode, path: tuple[str, ...]) -> str | None:
        start, end = node.start_mark, node.end_mark
        is_program = path[-1] in _PROGRAMS and "input" not in path
        if not is_program or node.style == "|" or start.line == end.line:
            return None
        lines = [*self._lines[start.line : end.line], self._lines[end.line][: end.column]]
        if node.style == ">":
            del lines[0]
        else:
            lines[0] = " " * start.column + lines[0][start.column + bool(node.style) :]
        if any(_swallows(*pair, node.value) for pair in pairwise(lines)):
            return f"YAML would join the lines of `{path[-1]}` into a comment; use `{path[-1]}: |`"
        if path[-1] == "code" and not _parses(node.value) and _parses(dedent("\n".join(lines))):
            return "YAML would join the lines of `code` into one; use `code: |`"
        return None

    def _lost_start(self, node: yaml.ScalarNode) -> str | None:
        """A `!` that YAML takes for a tag, or a `&word` for an anchor that nothing refers to."""
        start = _PROPERTY.match(self._lines[node.start_mark.line], node.start_mark.column)
        if node.style or not start or (start[1] and f"*{start[1]}" in self._text):
            return None
        if start[1] and " " not in node.value:
            return None  # One word after an anchor is how a constant is named.
        return f"YAML would drop `{start[0].strip()}` from the start of this; put it in quotes"

    def _after(self, node: yaml.Node) -> str:
        """What follows the node on its line, as far as a message would quote it."""
        line: str = self._lines[node.end_mark.line]
        return line[node.end_mark.column : node.end_mark.column + 80]


def _is_absent(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not (node.value or node.style)


def _swallows(line: str, following: str, value: str) -> bool:
    """Whether `line` ends in a comment, to which the value has joined a line of code."""
    words = following.split()
    if not words or words[0].startswith("#") or not re.search(r"(^|\s)#", _QUOTED.sub("", line)):
        return False
    return f"{line[line.rindex('#') :].rstrip()} {words[0][0]}" in value


def _parses(code: str) -> bool:
    try:
        ast.parse(code)
    except (SyntaxError, ValueError):
        return False
    return True


def _error_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
