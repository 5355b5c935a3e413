"""The import hook through which every Python process of a sandbox reaches the cached libraries.

Processes that code starts run this file's source on its own, so it imports nothing of the runtime.
"""

# `pathlib` would slow the start of every process.
# ruff: noqa: PTH123
import os
import sys
import time
from importlib.machinery import PathFinder

_POLL_SECONDS = 0.01
_PIP_READS_ALL = {"check", "freeze", "list", "-r", "--requirement"}


class LibraryFinder:
    """Puts a library on `sys.path` when it is first looked for. The usual finders do the rest."""

    def __init__(self, pipe: str, modules: dict[str, str], folders: dict[str, list[str]]) -> None:
        self._pipe = pipe
        self._modules = modules
        self._folders = folders  # Of each library that can be installed, and of its dependencies.

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in self._modules:
            self._provide([self._modules[name]])
        elif name == "pip._internal":  # It reads `sys.path` to tell what is installed.
            everything = _PIP_READS_ALL.intersection(sys.orig_argv)
            self._provide([*self._folders] if everything else self._named(sys.orig_argv))

    def find_distributions(self, context: object = None) -> tuple[()]:
        """For `importlib.metadata`."""
        if name := getattr(context, "name", None):
            self._provide(self._named([name]))
        elif not _called_by("entry_points"):  # Libraries do that in search of plugins.
            self._provide([*self._folders])
        return ()

    def is_on_path(self, library: str) -> bool:
        """An image's own copy comes first. A folder that merely has the name does not count."""
        modules = (module for module, owner in self._modules.items() if owner == library)
        spec = PathFinder.find_spec(next(modules))
        return bool(spec and spec.origin)

    def is_cached(self, library: str) -> bool:
        return library in self._folders and all(map(os.path.isdir, self._folders[library]))

    def _provide(self, libraries: list[str]) -> None:
        wanted = [library for library in libraries if not self.is_on_path(library)]
        while absent := [library for library in wanted if not self.is_cached(library)]:
            # The supervisor stops every process until the host has installed them.
            with open(self._pipe, "w", encoding="ascii") as pipe:
                print(*absent, file=pipe)
            time.sleep(_POLL_SECONDS)
        for library in wanted:
            sys.path += [folder for folder in self._folders[library] if folder not in sys.path]

    def _named(self, requirements: list[str]) -> list[str]:
        import re

        names = (re.split(r"[^\w.-]", requirement)[0] for requirement in requirements)
        canonical = {re.sub(r"[_.]", "-", name.lower()) for name in names}
        return [library for library in self._folders if library in canonical]


def _called_by(function: str) -> bool:
    frame = sys._getframe()
    while frame.f_code.co_name != function and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name == function
