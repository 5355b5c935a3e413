"""Refuses YAML that is small to write and costly to load."""

from typing import Any

import yaml

_MAX_DEPTH = 200  # Beyond it, the parser takes quadratic time and then overflows the stack.
_MAX_REPEATED = 50_000_000  # What aliases may add, in characters.
_VALUE_SIZE = 500  # What a value counts for beside its characters.


def check_limits(text: str) -> None:
    """Raises `yaml.YAMLError` if the text nests too deeply, or its aliases repeat too much."""
    sizes: dict[str | None, int] = {}  # By anchor, with aliases written out.
    begun: list[tuple[str | None, int]] = []  # The open collections, each with where it starts.
    written = repeated = 0
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.AliasEvent):
            repeated += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + _VALUE_SIZE
            written += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            begun.append((event.anchor, written + repeated))
            written += _VALUE_SIZE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = begun.pop()
            sizes[anchor] = written + repeated - start
        if len(begun) > _MAX_DEPTH:
            problem = f"nested too deeply: over {_MAX_DEPTH} levels"
        elif repeated > _MAX_REPEATED:
            problem = "aliases repeat too much: over 100,000 values or 50 MB"
        else:
            continue
        mark: Any = event.start_mark
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
