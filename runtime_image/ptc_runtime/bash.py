"""Turns a fork of the supervisor into a shell."""

import os
import shutil
import signal
import tempfile
from typing import NoReturn

_MAX_ARGUMENT_BYTES = 100_000  # Linux refuses a single argument of 128 KiB.


def run(command: str, variables: dict[str, str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    os.environ.update(variables)
    shell = "bash" if shutil.which("bash") else "sh"
    script = command.replace("\0", "").encode(errors="replace")  # Shells skip NUL bytes too.
    if len(script) <= _MAX_ARGUMENT_BYTES:
        os.execlp(shell, shell, "-c", script)
    with tempfile.TemporaryFile() as file:
        file.write(script)
        file.seek(0)
        os.set_inheritable(file.fileno(), True)
        os.execlp(shell, shell, f"/dev/fd/{file.fileno()}")
