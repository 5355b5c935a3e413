"""Bytecode for a standard library that comes without any, as that of `python:3.11-slim` does.

A sandbox can't write it, so each process would compile all that it imports. The cache holds it
instead. Processes that code starts run this file's source on its own, as they do `finder`'s.
"""

# `pathlib` would slow the start of every process.
# ruff: noqa: PTH110, PTH112, PTH120, PTH204
import os
import sys
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    SOURCE_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
)

TYPE_CHECKING = False  # Importing `typing` would slow the start of every process too.
if TYPE_CHECKING:
    from types import CodeType

STANDARD_LIBRARY = os.path.dirname(os.__file__)
_COMPLETE = "complete"
_NEVER_IMPORTED = {"idlelib", "lib2to3", "site-packages", "test", "tkinter", "turtledemo"}


def is_shipped() -> bool:
    """Judged by a module that nothing is likely to have imported, and so compiled."""
    name = f"mailbox.{sys.implementation.cache_tag}.pyc"
    return os.path.exists(f"{STANDARD_LIBRARY}/__pycache__/{name}")


def is_wanted(cache: str) -> bool:
    return not is_shipped() and not os.path.exists(f"{folder_in(cache)}/{_COMPLETE}")


def folder_in(cache: str) -> str:
    return f"{cache}/bytecode/{sys.hexversion:x}-{int(os.path.getmtime(os.__file__))}"


def read_from(cache: str) -> None:
    """Have imports from the standard library look in the cache for bytecode that is missing."""
    if is_shipped():
        return
    folder = folder_in(cache)

    class Loader(SourceFileLoader):
        def get_data(self, path: str) -> bytes:
            cached = folder + path.removeprefix(STANDARD_LIBRARY)
            is_cached = path.endswith(".pyc") and os.path.exists(cached)
            return super().get_data(cached if is_cached else path)

        def get_code(self, fullname: str) -> "CodeType | None":
            try:
                return super().get_code(fullname)
            except (EOFError, ImportError, TypeError, ValueError):  # The bytecode is damaged.
                return self.source_to_code(self.get_data(self.path), self.path)

    def hook(path: str) -> FileFinder:
        if not path.startswith(STANDARD_LIBRARY) or "-packages" in path or not os.path.isdir(path):
            raise ImportError
        return FileFinder(
            path, (ExtensionFileLoader, EXTENSION_SUFFIXES), (Loader, SOURCE_SUFFIXES)
        )

    sys.path_hooks.insert(0, hook)
    sys.path_importer_cache.clear()


def write_to(cache: str) -> None:
    """Compile what has no bytecode. Each file appears whole, so this may be stopped at any time."""
    import py_compile
    from importlib.util import cache_from_source

    folder = folder_in(cache)
    for parent, subfolders, names in os.walk(STANDARD_LIBRARY):
        subfolders[:] = set(subfolders) - _NEVER_IMPORTED
        for source in (f"{parent}/{name}" for name in names if name.endswith(".py")):
            shipped = cache_from_source(source)
            target = folder + shipped.removeprefix(STANDARD_LIBRARY)
            if not (os.path.exists(shipped) or os.path.exists(target)):
                py_compile.compile(source, target, quiet=2)
    os.close(os.open(f"{folder}/{_COMPLETE}", os.O_CREAT))
