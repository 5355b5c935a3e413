"""Tools, as code sees them."""

import keyword
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Stub:
    """A tool that code may call. Positional arguments map onto `parameters` in order."""

    name: str
    parameters: tuple[str, ...] = ()


def python_name(tool_name: str) -> str:
    """The identifier under which code finds a tool: `get_weather`, `class_`, `_3d_print`."""
    name = unicodedata.normalize("NFKC", tool_name)  # As the compiler does with identifiers.
    if not name.isidentifier():
        name = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in name)
        name = name if name.isidentifier() else f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


def by_identifier(stubs: Iterable[Stub]) -> dict[str, tuple[str, tuple[str, ...]]]:
    """Where names collide, a tool that needs no renaming wins, and the others gain underscores."""
    table: dict[str, tuple[str, tuple[str, ...]]] = {}
    named = [(python_name(stub.name), stub) for stub in stubs]
    for identifier, stub in sorted(named, key=lambda pair: pair[0] != pair[1].name):
        while identifier in table:
            identifier += "_"
        table[identifier] = stub.name, stub.parameters
    return table
