"""The import hook through which every Python process of a sandbox reaches the cached libraries.

Processes that code starts run this file's source on its own, so it imports nothing of the runtime.
"""

# `pathlib` would slow the start of every process.
# ruff: noqa: PTH110, PTH116, PTH120, PTH123
import os
import sys
import time
from importlib.machinery import PathFinder

MANIFEST = ".manifest"
"""In each folder of the cache: a line with the size, checksum and path of each file, then `end`."""
INSTALLED_AT = 1_700_000_000
"""The modification time of every file in the cache. One that has another may have been changed."""

_POLL_SECONDS = 0.01
_PIP_READS_ALL = {"check", "freeze", "list", "-r", "--requirement"}


class LibraryFinder:
    """Puts a library on `sys.path` when it is first looked for. The usual finders do the rest."""

    def __init__(self, pipe: str, modules: dict[str, str], folders: dict[str, list[str]]) -> None:
        self._pipe = pipe
        self._modules = modules
        self._folders = folders  # Of each library that can be installed, then of what it requires.
        self._provided: set[str] = set()  # Checked once: pip asks for all of them many times over.

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self._modules:
            self._provide([self._modules[name]], optional=self._is_imported_by_a_library())
        elif name == "pip._internal":  # It reads `sys.path` to tell what is installed.
            everything = bool(_PIP_READS_ALL.intersection(sys.orig_argv))
            libraries = [*self._folders] if everything else self._named(sys.orig_argv)
            self._provide(libraries, optional=everything)

    def find_distributions(self, context: object = None) -> tuple[()]:
        """For `importlib.metadata`."""
        if name := getattr(context, "name", None):
            self._provide(self._named([name]), optional=False)
        elif not _called_by("entry_points"):  # Libraries do that in search of plugins.
            self._provide([*self._folders], optional=True)
        return ()

    def has_other_copy(self, library: str) -> bool:
        """Whether the image or the code has it. A mere folder of that name does not count."""
        modules = (module for module, owner in self._modules.items() if owner == library)
        spec = PathFinder.find_spec(next(modules))
        ours = tuple(self._folders.get(library, ())[:1])
        return bool(spec and spec.origin and not spec.origin.startswith(ours))

    def is_cached(self, library: str) -> bool:
        folders = self._folders.get(library)
        return bool(folders and all(map(os.path.isdir, folders)) and is_intact(folders[0]))

    def _provide(self, libraries: list[str], *, optional: bool) -> None:
        """Wait until these are in the cache. `optional` ones that have no wheel are left out."""
        absent = [library for library in libraries if not self._is_on_path(library)]
        while True:
            for library in [*absent]:
                if self.is_cached(library):
                    sys.path += [each for each in self._folders[library] if each not in sys.path]
                    self._provided.add(library)
                elif not (optional and self._has_no_wheel(library)):
                    continue
                absent.remove(library)
            if not absent:
                return
            # The supervisor stops every process until the host has installed them.
            with open(self._pipe, "w", encoding="ascii") as pipe:
                print(*absent, file=pipe)
            time.sleep(_POLL_SECONDS)

    def _is_on_path(self, library: str) -> bool:
        is_ours = library in self._provided and self._folders[library][0] in sys.path
        return is_ours or self.has_other_copy(library)

    def _has_no_wheel(self, library: str) -> bool:
        return any(os.path.exists(f"{each}.no-wheel") for each in self._folders.get(library, ()))

    def _is_imported_by_a_library(self) -> bool:
        """Whether a cached library asks as it loads. It then has all that it can't do without."""
        frame = sys._getframe(2)
        while frame.f_code.co_filename.startswith("<frozen ") and frame.f_back:
            frame = frame.f_back
        cache = os.path.dirname(self._folders["pip"][0])
        return frame.f_code.co_name == "<module>" and frame.f_code.co_filename.startswith(cache)

    def _named(self, requirements: list[str]) -> list[str]:
        import re

        names = (re.split(r"[^\w.-]", requirement)[0] for requirement in requirements)
        canonical = {re.sub(r"[_.]", "-", name.lower()) for name in names}
        return [library for library in self._folders if library in canonical]


def is_intact(folder: str, *, read_all: bool = False) -> bool:
    """Whether a folder of the cache is as installed. Only files that look changed are read."""
    try:
        with open(f"{folder}/{MANIFEST}", encoding="utf-8") as manifest:
            *lines, last = manifest.read().split("\n")
        for line in lines:
            size, expected, name = line.split(" ", 2)
            status = os.stat(path := f"{folder}/{name}")
            looks_changed = read_all or status.st_mtime != INSTALLED_AT
            if status.st_size != int(size) or (looks_changed and checksum(path) != int(expected)):
                return False
    except (OSError, ValueError):
        return False
    return last == "end"


def checksum(path: str) -> int:
    from zlib import crc32

    with open(path, "rb") as file:
        value = 0
        while chunk := file.read(1 << 20):
            value = crc32(chunk, value)
    return value


def _called_by(function: str) -> bool:
    frame = sys._getframe()
    while frame.f_code.co_name != function and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name == function
