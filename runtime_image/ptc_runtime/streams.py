"""A cell's `sys.stdin`, `sys.stdout` and `sys.stderr`."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from ptc_runtime.files import write_all


class StandardStreams:
    """Gives each cell working output, whatever the one before closed or redirected."""

    def __init__(self) -> None:
        self._spares = {number: os.dup(number) for number in (0, 1, 2)}
        self._outputs: list[IO[str]] = []
        self._muted: set[threading.Thread] = set()

    @property
    def descriptors(self) -> set[int]:
        return {*self._spares, *self._spares.values()}

    def redirect(self, descriptors: Sequence[int]) -> None:
        """Take these as standard output and error from the next cell on."""
        for number, descriptor in enumerate(descriptors, start=1):
            os.dup2(descriptor, self._spares[number], inheritable=False)
            if descriptor != self._spares[number]:  # It is if code had closed the spare.
                os.close(descriptor)

    def restore(self) -> None:
        for number, spare in self._spares.items():
            with suppress(OSError):
                os.dup2(spare, number)
        with suppress(OSError):
            stdin, stdout, stderr = _open(0, "r"), _open(1, "w"), _open(2, "w", "backslashreplace")
            self._outputs = [stdout, stderr]
            self._apply_muting()
            vars(sys).update(stdin=stdin, stdout=stdout, stderr=stderr)
            vars(sys).update(__stdin__=stdin, __stdout__=stdout, __stderr__=stderr)

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, *self._outputs):
            with suppress(Exception):
                stream.flush()

    def write_error(self, text: str) -> None:
        self.flush()
        for descriptor in (self._spares[2], 2):
            with suppress(OSError):
                write_all(descriptor, text.encode(errors="backslashreplace"))
                break

    def mute_daemon_threads(self) -> None:
        """They would have died with a script. A pool's are spared: later cells give them work."""
        self._muted = {
            thread
            for thread in threading.enumerate()
            if thread.daemon and type(thread).__module__ != "multiprocessing.dummy"
        }
        self._apply_muting()

    def _apply_muting(self) -> None:
        for stream in self._outputs if self._muted else ():

            def write(text: str, stream: IO[str] = stream) -> int:
                muted = threading.current_thread() in self._muted
                return len(text) if muted else type(stream).write(stream, text)

            vars(stream).update(write=write)


def _open(descriptor: int, mode: str, errors: str = "strict") -> IO[str]:
    # Buffered by line: output keeps its order with that of subprocesses, and survives a crash.
    return open(descriptor, mode, buffering=1, encoding="utf-8", errors=errors, closefd=False)
