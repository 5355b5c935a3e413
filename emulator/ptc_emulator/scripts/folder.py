"""The scripts given with `--scripts`, kept in step with their files."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.loading import SUFFIXES, ScriptError, load_file, script_files

# Looking at the files when they are needed misses no edit, even on a mount that sends no events.
# A large folder would slow requests, so it rests this many times as long as a look takes.
_REST_FACTOR = 50
_MOST_FILES_WITHOUT_REST = 16

_Stamp = tuple[int, int, int]


class ScriptFolder:
    def __init__(self, paths: Sequence[Path], report: Callable[[str], None]) -> None:
        """Raises `ScriptError` for any mistake. Later ones go to `report` and change nothing."""
        self._paths = paths
        self._report = report
        self._stamps: dict[Path, _Stamp] = {}
        self._by_file: dict[Path, list[Script]] = {}
        self._next_look = 0.0
        self.problems: dict[Path, str] = {}
        # Earlier versions stay, for the conversations that began with them.
        self.by_identity: dict[int, Script] = {}
        self._scripts: list[Script] = []

        self._load(self._look())
        if self.problems:
            raise ScriptError("\n".join(self.problems.values()))
        for path in paths:
            if not path.exists():
                raise ScriptError(f"{path}: no such file or folder")
            if not any(self._by_file.get(file) for file in script_files(path)):
                raise ScriptError(f"{path}: holds no script ({', '.join(SUFFIXES)})")

    def current(self) -> list[Script]:
        if self._paths and time.monotonic() >= self._next_look:
            for file in self._load(self._look()):
                problem = self.problems.get(file)
                outcome = "kept the old script" if self._by_file.get(file) else "not loaded"
                self._report(f"{outcome}: {problem}" if problem else f"reloaded {file}")
        return self._scripts

    def _look(self) -> dict[Path, _Stamp]:
        started = time.monotonic()
        stamps = {}
        for path in self._paths:
            for file in script_files(path):
                try:
                    status = file.stat()
                except OSError:
                    continue  # Deleted, perhaps by an editor that is about to write it again.
                stamps[file] = (status.st_mtime_ns, status.st_size, status.st_ino)
        if len(stamps) > _MOST_FILES_WITHOUT_REST:
            self._next_look = started + (time.monotonic() - started) * _REST_FACTOR
        return stamps

    def _load(self, stamps: dict[Path, _Stamp]) -> list[Path]:
        if stamps == self._stamps:
            return []
        for file in self._stamps.keys() - stamps.keys():
            self._by_file.pop(file, None)
            self.problems.pop(file, None)
        changed = [file for file, stamp in stamps.items() if stamp != self._stamps.get(file)]
        self._stamps = stamps
        for file in changed:
            try:
                self._by_file[file] = self._read(file)
                self.problems.pop(file, None)
            except ScriptError as error:
                self.problems[file] = str(error)
        self._scripts = [script for scripts in self._by_file.values() for script in scripts]
        self.by_identity |= {script.identity: script for script in self._scripts}
        return changed

    def _read(self, file: Path) -> list[Script]:
        scripts = load_file(file)
        if not scripts and self._by_file.get(file):
            raise ScriptError(f"{file}: holds no script")  # Editors empty a file, then write it.
        return scripts
