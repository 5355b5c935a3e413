"""The scripts given with `--scripts`, kept in step with their files."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ptc_emulator.scripts.format import Script
from ptc_emulator.scripts.loading import (
    SUFFIXES,
    ScriptError,
    Stamp,
    file_stamps,
    load_file,
    script_files,
)

# File times move in ticks, so a file this young could change again and keep its stamp.
_TICK_NS = 20_000_000


class ScriptFolder:
    def __init__(self, paths: Sequence[Path], report: Callable[[str], None]) -> None:
        """Raises `ScriptError` for any mistake. Later ones go to `report` and change nothing."""
        self._paths = paths
        self._report = report
        self._stamps: dict[str, Stamp] = {}
        self._by_file: dict[Path, list[Script]] = {}
        self._owners: dict[str, Path] = {}
        self.problems: dict[Path, str] = {}
        # Earlier versions stay, for the conversations that began with them.
        self.by_identity: dict[int, Script] = {}
        self._scripts: list[Script] = []

        self._refresh()
        if self.problems:
            raise ScriptError("\n".join(self.problems.values()))
        for path in paths:
            if not path.exists():
                raise ScriptError(f"{path}: no such file or folder")
            if not any(self._by_file.get(file) for file in script_files(path)):
                raise ScriptError(f"{path}: holds no script ({', '.join(SUFFIXES)})")

    def current(self) -> list[Script]:
        """Looks at the files each time, which misses no edit, even on a mount without events."""
        for file in self._refresh():
            problem = self.problems.get(file)
            outcome = "kept the old script" if self._by_file.get(file) else "not loaded"
            self._report(f"{outcome}: {problem}" if problem else f"reloaded {file}")
        return self._scripts

    def _refresh(self) -> list[Path]:
        """Returns the files that now read differently."""
        now = time.time_ns()
        stamps: dict[str, Stamp] = {}
        for path in self._paths:
            stamps |= file_stamps(path)
        if stamps == self._stamps:
            return []
        for file in map(Path, self._stamps.keys() - stamps.keys()):
            self._by_file.pop(file, None)
            self.problems.pop(file, None)
        touched = (Path(name) for name, stamp in stamps.items() if stamp != self._stamps.get(name))
        changed = [file for file in sorted(touched) if self._reload(file)]
        self._stamps = {
            name: stamp if abs(now - stamp[0]) > _TICK_NS else () for name, stamp in stamps.items()
        }
        self._scripts = [script for scripts in self._by_file.values() for script in scripts]
        self.by_identity |= {script.identity: script for script in self._scripts}
        return changed

    def _reload(self, file: Path) -> bool:
        """Whether that made a difference."""
        old, old_problem = self._by_file.get(file, []), self.problems.pop(file, None)
        try:
            new = load_file(file, self._owners)
            if old and not new:  # Editors empty a file, then write it.
                raise ScriptError(f"{file}: holds no script")
        except ScriptError as error:
            self.problems[file] = str(error)
            return str(error) != old_problem
        self._by_file[file] = new
        return bool(old_problem) or [s.identity for s in old] != [s.identity for s in new]
