"""The virtual environment that code runs in, and the pipe on which it asks for what is missing.

bin/            `python` and `pip`; first on `PATH`
stand-ins/      one for each documented program; last on `PATH`, so a real one comes first
lib/.../*.pth   gives each Python process the hooks of `finder` and `bytecode`
needs           the pipe
"""

import os
import site
import sys
from contextlib import suppress
from pathlib import Path
from shlex import quote

from ptc_runtime import bootstrap, bytecode, finder, libraries
from ptc_runtime.libraries import MODULES, PROGRAM_ALIASES, PROGRAMS
from ptc_runtime.protocol import Settings

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_PIPE_BYTES = 1 << 16


class Virtualenv:
    def __init__(self, settings: Settings) -> None:
        self._root = Path(settings["root"], "files", ".python")
        self._settings = settings
        self._pipe = self._root / "needs"
        self._site_folders = [entry for entry in sys.path if entry in site.getsitepackages()]
        folders = libraries.folders(settings["cache"])
        with_dependencies = {
            name: [folders[each] for each in libraries.with_dependencies([name])]
            for name in folders
        }
        self._finder_arguments = (str(self._pipe), MODULES, with_dependencies)
        self._finder = finder.LibraryFinder(*self._finder_arguments)

    def create(self) -> list[Path]:
        """Lay it out, and return the files and folders that must never change."""
        python = self._root / "bin/python"
        files = {
            "pyvenv.cfg": f"home = {Path(sys.executable).resolve().parent}\n"
            "include-system-site-packages = false\n",
            f"lib/{_PYTHON}/site-packages/ptc.pth": self._start_up_lines(),
            "bin/pip": f'#!/bin/sh\nexec {quote(str(python))} -m pip "$@"\n',
            "stand-ins/.script": self._stand_in(),
        }
        for name, text in files.items():
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            (self._root / name).write_text(text, "utf-8")
        parts = [self._root, *self._root.rglob("*")]
        links = {
            **{f"bin/{name}": os.path.realpath(sys.executable) for name in ("python", "python3")},
            f"bin/{_PYTHON}": "python",
            "bin/pip3": "pip",
            **{f"stand-ins/{name}": ".script" for name in PROGRAMS | PROGRAM_ALIASES},
        }
        for name, target in links.items():
            (self._root / name).symlink_to(target)
        os.mkfifo(self._pipe)
        for part in parts:
            part.chmod(0o555)
        os.environ["PATH"] = f"{python.parent}:{os.environ['PATH']}:{self._root}/stand-ins"
        os.environ["PYTHONUSERBASE"] = str(self._root)  # For a Python that is run by its own path.
        return [*parts, self._pipe]

    def enter(self) -> None:
        """Make this process, which started outside, import what those inside do."""
        sys.executable = str(self._root / "bin/python")
        if not self._settings["site_packages"]:
            # Also drops whatever the .pth files of those folders have added.
            ours = min(map(sys.path.index, self._site_folders), default=len(sys.path))
            del sys.path[ours:]
            sys.meta_path[:] = filter(_is_ours_or_pythons, sys.meta_path)
        sys.meta_path.insert(0, self._finder)

    def lacks(self, library: str) -> bool:
        return not self._finder.is_on_path(library) and not self._finder.is_cached(library)

    def open_pipe(self) -> int:
        # Also for writing, or it would be readable for ever once a writer had closed it.
        return os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)

    def read_needs(self, pipe: int) -> list[str]:
        """Empty the pipe. Code can write anything there, so only what is missing is returned."""
        with suppress(BlockingIOError):
            names = os.read(pipe, _PIPE_BYTES).decode("ascii", "replace").split()
            known = sorted({*PROGRAMS, *MODULES.values()}.intersection(names))
            return [name for name in known if not self._finder.is_cached(name)]
        return []

    def _start_up_lines(self) -> str:
        """`site` runs the lines of a .pth file that start with `import`, in some versions twice."""
        sources = bootstrap.own_sources()
        hooks = [
            f"{sources[bytecode.__name__]}\nread_from({self._settings['cache']!r})",
            f"{sources[finder.__name__]}\n"
            f"sys.meta_path.insert(0, LibraryFinder(*{self._finder_arguments!r}))",
        ]
        if self._settings["site_packages"]:
            hooks.append(f"import site\nfor path in {self._site_folders!r}: site.addsitedir(path)")
        program = "\n".join(["import sys\nsys._ptc_hooks = True", *hooks])
        return f"import sys; hasattr(sys, '_ptc_hooks') or exec({program!a}, {{}})\n"

    def _stand_in(self) -> str:
        aliases = "".join(f'{old}) exec {new} "$@";; ' for old, new in PROGRAM_ALIASES.items())
        return (
            f"#!/bin/sh\ncase ${{0##*/}} in {aliases}esac\n"
            f"while echo ${{0##*/}} >{quote(str(self._pipe))}; do kill -STOP $$; done\nexit 127\n"
        )


def _is_ours_or_pythons(meta_finder: object) -> bool:
    return meta_finder.__module__.startswith(("_frozen_importlib", "__main__"))
