"""A server in a child process, which ends when this one does, however that happens."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence

_STOP_SECONDS = 30


class EmulatorError(Exception):
    """The server did not start, or the control API refused something."""


class ServerProcess:
    def __init__(self, arguments: Sequence[str], *, show_log: bool = False) -> None:
        # -P keeps modules in the user's folder from shadowing the server's.
        command = [sys.executable, "-P", "-m", "ptc_emulator", "serve", "--until-stdin-closes"]
        defaults = ["--port", "0", *([] if show_log else ["--log", "none"])]
        with tempfile.TemporaryFile() as errors:
            self._process = subprocess.Popen(
                [*command, *defaults, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if show_log else errors,
                start_new_session=True,  # Ctrl-C is for the parent, which may yet want a verdict.
            )
            first_line = self._process.stdout.readline().decode() if self._process.stdout else ""
            if not (url := re.search(r"http://\S+", first_line)):
                self.stop()
                errors.seek(0)
                reason = errors.read().decode(errors="replace").strip().removeprefix("Error: ")
                raise EmulatorError(f"ptc-emulator did not start. {reason}".strip())
        self.url = url[0]
        self.pid = self._process.pid

    def stop(self) -> None:
        self._process.terminate()  # A fork of ours may be holding the pipe open.
        try:
            self._process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
