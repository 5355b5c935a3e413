"""The virtual environment that code runs in, and the pipe on which it asks for what is missing.

bin/            `python`, `ls` and the libraries' commands; first on `PATH`
stand-ins/      one for each program; last on `PATH`, so the system's own comes first
lib/.../*.pth   gives each Python process the hooks of `finder` and `bytecode`
needs           the pipe
"""

import os
import re
import shutil
import site
import sys
from contextlib import suppress
from pathlib import Path
from shlex import quote

from ptc_runtime import bootstrap, bytecode, finder, libraries
from ptc_runtime.libraries import COMMANDS, MODULES, PROGRAM_ALIASES, PROGRAMS, UNPACKED_PROGRAMS
from ptc_runtime.pins import PINS
from ptc_runtime.protocol import RuntimeSettings

_PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
_PIPE_BYTES = 1 << 16
_REAL_LIBRARY = b"/usr/local/lib/python3.11/"

_COMMAND = """\
import importlib.metadata, os, runpy, sys
del sys.argv[0]
name = os.path.basename(sys.argv[0])
library = importlib.metadata.distribution({commands!r}[name])
for entry in library.entry_points.select(group="console_scripts", name=name):
    sys.exit(entry.load()())
(script,) = [one for one in library.files if one.parts[-2:] in (("scripts", name), ("bin", name))]
runpy.run_path(str(script.locate()), run_name="__main__")
"""
# Files in the real container belong to root. Here they belong to the user that code runs as.
_LS = """\
#!/bin/bash
set -o pipefail
(exec -a ls /bin/ls "$@") |
  /bin/sed -E 's/^(\\S{10,11} +[0-9]+) (nobody nogroup|root   root   )/\\1 root root/'
"""
# It waits until the supervisor has found the program's folder intact, which it says with a mark.
_STAND_IN = """\
#!/bin/sh
name=${{0##*/}}
case $name in {cases} esac
until [ -e {mark}$name ]; do echo $name >{pipe} || exit 127; command -p sleep 0.002; done
exec "$folder/run/$name" "$@"
"""


class Virtualenv:
    def __init__(self, settings: RuntimeSettings) -> None:
        self._root = Path(settings["root"], "files", ".python")
        self._settings = settings
        self._pipe = self._root / "needs"
        self._site_folders = [entry for entry in sys.path if entry in site.getsitepackages()]
        self._mark = f"{self._root}-has-"
        self._folders = folders = libraries.folders(settings["cache"])
        with_dependencies = {
            name: [folders[each] for each in libraries.with_dependencies([name], optional=False)]
            for name in PINS
        }
        self._finder_arguments = (str(self._pipe), MODULES, with_dependencies)
        self._finder = finder.LibraryFinder(*self._finder_arguments)
        self._wheels = os.fsencode(f"{settings['cache']}/{libraries.platform()}/")

    def create(self) -> list[Path]:
        """Lay it out, and return the files and folders that must never change."""
        python = self._root / "bin/python"
        command = quote(_COMMAND.format(commands=COMMANDS))
        files = {
            "pyvenv.cfg": f"home = {Path(sys.executable).resolve().parent}\n"
            "include-system-site-packages = false\n",
            f"lib/{_PYTHON}/site-packages/ptc.pth": self._start_up_lines(),
            "bin/pip": f'#!/bin/sh\nexec {quote(str(python))} -m pip "$@"\n',
            "bin/.command": f'#!/bin/sh\nexec {quote(str(python))} -Pc {command} "$0" "$@"\n',
            "stand-ins/.script": self._stand_in(),
        }
        tools = ("/bin/bash", "/bin/ls", "/bin/sed")
        if self._settings["confined"] and all(map(os.path.exists, tools)):
            files["bin/ls"] = _LS
        for name, text in files.items():
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            (self._root / name).write_text(text, "utf-8")
        parts = [self._root, *self._root.rglob("*")]
        links = {
            **{f"bin/{name}": os.path.realpath(sys.executable) for name in ("python", "python3")},
            f"bin/{_PYTHON}": "python",
            **{f"bin/{name}": ".command" for name in COMMANDS if name != "pip"},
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

    def lacks(self, name: str) -> bool:
        """Whether this library or program would have to be installed."""
        if name in PROGRAMS:
            stand_in = str(self._root / "stand-ins" / name)
            return shutil.which(name) == stand_in and not self._is_cached(name)
        return not self._finder.has_other_copy(name) and not self._is_cached(name)

    def with_real_paths(self, output: bytes) -> bytes:
        """Have tracebacks and warnings name the libraries' files as the real container would."""
        standard = os.fsencode(f"{bytecode.STANDARD_LIBRARY}/")
        for start, rest, real in (
            (standard, b"", _REAL_LIBRARY),
            (self._wheels, rb"[^/\s]+/", _REAL_LIBRARY + b"site-packages/"),
        ):
            if start != real and start in output:
                folder = re.escape(start) + rest
                in_a_report = rb'(?m)(?<=File ")%b|^%b(?=[^\s:]+:\d+: )' % (folder, folder)
                output = re.sub(in_a_report, real, output)
        return output

    def open_pipe(self) -> int:
        # Also for writing, or it would be readable for ever once a writer had closed it.
        return os.open(self._pipe, os.O_RDWR | os.O_NONBLOCK)

    def read_needs(self, pipe: int) -> list[str]:
        """Empty the pipe. Code can write anything there, so only what is missing is returned."""
        with suppress(BlockingIOError):
            names = os.read(pipe, _PIPE_BYTES).decode("ascii", "replace").split()
            known = sorted({*PROGRAMS, *MODULES.values()}.intersection(names))
            missing = [name for name in known if not self._is_cached(name)]
            for program in PROGRAMS.keys() & {*known} - {*missing}:
                with suppress(OSError):
                    Path(self._mark + program).mkdir()
            return missing
        return []

    def _is_cached(self, name: str) -> bool:
        if name in UNPACKED_PROGRAMS:
            return finder.is_intact(self._folders[name])
        return self._finder.is_cached(name)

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
        cases = [f'{old}) exec {new} "$@";;' for old, new in PROGRAM_ALIASES.items()]
        cases += [f"{name}) folder={quote(self._folders[name])};;" for name in UNPACKED_PROGRAMS]
        paths = {"mark": quote(self._mark), "pipe": quote(str(self._pipe))}
        return _STAND_IN.format(cases=" ".join(cases), **paths)


def _is_ours_or_pythons(meta_finder: object) -> bool:
    return meta_finder.__module__.startswith(("_frozen_importlib", "__main__"))
