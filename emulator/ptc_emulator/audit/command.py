"""An agent that is a command, in any language."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from typing import IO

from ptc_emulator.audit.process_tree import ProcessTree
from ptc_emulator.audit.runs import Change, Ending, Run, arrange, observe
from ptc_emulator.audit.watchdog import Limits, Overrun, Watchdog
from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.environment import command_environment

_MOST_OUTPUT = 256 << 20
_KEPT_OUTPUT = 1 << 20  # From each end.


class CommandAgent:
    is_test = False

    def __init__(
        self, words: Sequence[str], url: str, *, key: str | None, options: Sequence[str]
    ) -> None:
        """Without a `key`, each run has its own. `options` go into the command that repeats one."""
        self._words = words
        self._url = url
        self._key = key
        self._options = options
        self._lock = threading.Lock()
        self._running: set[ProcessTree] = set()
        self._closed = False

    def run(self, change: Change | None, limits: Limits) -> Run:
        with closing(Emulator(self._url, api_key=self._key)) as emulator:
            arrange(emulator, change, made_up=True)
            run = observe(emulator, self._execute(emulator, limits))
            emulator.reset()
        return run

    def command_for(self, run_id: str) -> str:
        return quoted(
            ["ptc-emulator", "audit", *self._options, "--only", run_id, "--", *self._words]
        )

    def close(self) -> None:
        """End the runs that are under way, and start no more."""
        with self._lock:
            self._closed = True
            for tree in self._running:
                tree.end()

    def _execute(self, emulator: Emulator, limits: Limits) -> Ending:
        # Files, because a child that outlives the command would hold a pipe open.
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:

            def inspect() -> Overrun | None:
                tree.keep_track()
                if _size(stdout) + _size(stderr) > _MOST_OUTPUT:
                    return Overrun("loop", f"It printed over {_MOST_OUTPUT >> 20} MiB.")
                return None

            began = time.monotonic()
            tree = self._start(emulator, stdout, stderr)
            with Watchdog(emulator, limits, tree.end, inspect) as watchdog:
                status = tree.wait()
            with self._lock:
                self._running.remove(tree)
            out, err = (_read(file).replace(emulator.api_key, "<key>") for file in (stdout, stderr))
            return Ending(status, out, err, watchdog.overrun, seconds=time.monotonic() - began)

    def _start(self, emulator: Emulator, stdout: IO[bytes], stderr: IO[bytes]) -> ProcessTree:
        # Windows finds `npx.cmd` only by its full name.
        words = [shutil.which(self._words[0]) or self._words[0], *self._words[1:]]
        with self._lock:
            if self._closed:
                raise InterruptedError
            tree = ProcessTree(words, command_environment(emulator), stdout, stderr)
            self._running.add(tree)
        return tree


def quoted(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _size(file: IO[bytes]) -> int:
    return os.fstat(file.fileno()).st_size


def _read(file: IO[bytes]) -> str:
    file.seek(0)
    start = file.read(_KEPT_OUTPUT)
    file.seek(max(_size(file) - _KEPT_OUTPUT, len(start)))
    return (start + file.read()).decode(errors="replace")
