"""A command that can be ended together with everything that it started."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO

import psutil  # type: ignore[import-untyped, unused-ignore]

_SECONDS_BETWEEN_SCANS = 1  # Each reads the whole table of processes.


class ProcessTree:
    def __init__(
        self, words: Sequence[str], env: Mapping[str, str], stdout: IO[bytes], stderr: IO[bytes]
    ) -> None:
        self._process = subprocess.Popen(
            words,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )
        self._members = set()
        self._noted_at = time.monotonic()
        with suppress(psutil.NoSuchProcess):
            self._members = {psutil.Process(self._process.pid)}

    def wait(self) -> int:
        """The exit status, as a shell would give it. What the command left running is ended."""
        status = self._process.wait()
        self._kill_members()
        return status if status >= 0 else 128 - status

    def keep_track(self) -> None:
        """A child can be traced only while its parent lives, so call this now and then."""
        if time.monotonic() - self._noted_at >= _SECONDS_BETWEEN_SCANS:
            self._note_children()

    def _note_children(self) -> None:
        known, self._noted_at = self._members, time.monotonic()
        for member in known:
            with suppress(psutil.Error):
                if member.pid == self._process.pid or member.parent() not in known:
                    self._members = self._members.union(member.children(recursive=True))
        self._members = {member for member in self._members if member.is_running()}

    def end(self) -> None:
        self._note_children()
        self._kill_members()

    def _kill_members(self) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        # Windows has no such groups, and elsewhere a child may have left ours.
        for member in self._members:
            with suppress(psutil.Error):
                member.kill()
