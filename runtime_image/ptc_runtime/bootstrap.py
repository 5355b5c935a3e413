"""The program given to `python3 -c`. It reads the rest of the runtime from standard input.

What arrives is an 8-byte length, then the source of each module and the settings. They are
marshalled, since `json` is slow to import until `bytecode` is in place. This file keeps to syntax
that an old Python can parse, so that it can say what is wrong with one.
"""

from __future__ import annotations

import marshal
import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

OLDEST_PYTHON = (3, 11)
_MARSHAL_VERSION = 2  # Every Python 3 reads it.


class SourceImporter:
    """Imports modules from a dictionary of their sources."""

    def __init__(self, sources: dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        return ModuleSpec(name, self, is_package="." not in name)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        exec(compile(self.sources[name], f"<{name}>", "exec", dont_inherit=True), vars(module))


def encode(sources: dict[str, str], settings: object, role: str) -> bytes:
    """What this program expects on its standard input."""
    payload = {"sources": sources, "settings": settings, "role": role}
    data = marshal.dumps(payload, _MARSHAL_VERSION)
    return len(data).to_bytes(8, "big") + data


def own_sources() -> dict[str, str]:
    """The runtime's sources, in a process that this program started."""
    return dict(vars(__spec__.loader)["sources"])


def read_exactly(size: int) -> bytes:
    data = b""
    while len(data) < size:
        data += os.read(0, size - len(data)) or sys.exit("the host went away")
    return data


if __name__ == "__main__":
    if sys.version_info < OLDEST_PYTHON:
        sys.exit(f"Python 3.11 or later is needed, but this is {sys.version.split()[0]}")
    payload = marshal.loads(read_exactly(int.from_bytes(read_exactly(8), "big")))
    sys.meta_path.insert(0, SourceImporter(payload["sources"]))
    import_module("ptc_runtime.bytecode").read_from(payload["settings"]["cache"])
    import_module("ptc_runtime.main").main(payload["settings"], payload["role"])
