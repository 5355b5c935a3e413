"""Starts the runs of a Python command as forks of a process that has imported its libraries.

Importing an SDK takes far longer than a conversation, and an audit needs dozens of runs. So:

1. The first run imports everything itself. It notes each module, and each environment variable
   that a library reads while it is being imported.
2. A server (`forking_server.py`) imports those modules, and forks once for each later run.

The server leaves out the agent's own modules, and any library that a fork could not share: one
that reads a variable which differs between runs, starts a thread, or keeps a file open. Each run
imports those afresh. The one thing that forks share with each other is the seed of `hash()`.
"""

import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

_SERVER = str(Path(__file__).with_name("forking_server.py"))
_PYTHON = re.compile(r"python(3(\.\d+)?)?")
_PYTHON_FLAGS = re.compile(r"-[uBOsq]+|-[WX].+")
_PROJECT_RUNNERS = ("uv", "poetry", "pdm", "pipenv")  # `uv run python agent.py`
_SHELL_OPERATORS = re.compile(r"[;&|<>`(#\n]")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
_READ_AT_START_UP = re.compile(r"(PYTHON|LC_|LD_).*|LANG|TZ|PATH|HOME")
_MOST_SERVERS = 5  # A server that meets an unfit library is replaced by one that leaves it out.
_SECONDS_TO_IMPORT = 120


class Process(Protocol):
    """What a fork has in common with `subprocess.Popen`."""

    pid: int
    returncode: int | Any

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...


@dataclass(frozen=True)
class _Launch:
    """One run: `python` starts the interpreter, and `program` is a script or `-m` and a module."""

    python: list[str]
    program: list[str]
    env: dict[str, str]
    cwd: str

    def changes_from(self, other: "_Launch") -> dict[str, tuple[str | None, str | None]]:
        """The variables that differ, each with its value there and here."""
        pairs = {name: (other.env.get(name), self.env.get(name)) for name in other.env | self.env}
        return {name: (old, new) for name, (old, new) in pairs.items() if old != new}

    def starts_like(self, other: "_Launch") -> bool:
        return (
            (self.python, self.program[0], self.cwd) == (other.python, other.program[0], other.cwd)
        ) and not any(map(_READ_AT_START_UP.fullmatch, self.changes_from(other)))


class Forks:
    """The runs of one command. It may be used from several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_closed = sys.platform != "linux"  # macOS's system libraries do not survive a fork.
        self._folder = tempfile.TemporaryDirectory(prefix="ptc-forks-")
        self._notes = Path(self._folder.name, "notes")
        self._first: _Launch | None = None
        self._server: _ForkServer | None = None
        self._servers = 0
        self._modules: list[str] = []
        self._readers: dict[str, set[str]] = {}  # The packages that read a variable at import.
        self._left_out = {"readline"}  # It sets itself up for the terminal that it finds.

    def start(
        self,
        command: str | Sequence[str],
        *,
        env: Mapping[str, str],
        stdin: int,
        stdout: int,
        stderr: int,
        cwd: str | None = None,
    ) -> Process | None:
        """Start a run in a session of its own, or return None if a fork cannot stand in for it.

        A `command` that is a string is a line for the shell. Later runs profit from what the
        first has imported by the time that the second starts.
        """
        if self._is_closed or not (launch := _launch(command, dict(env), cwd or str(Path.cwd()))):
            return None
        with self._lock:
            if self._is_closed or not launch.starts_like(self._first or launch):
                return None
            try:
                if self._first:
                    return self._server_for(launch, self._first).fork(launch, stdin, stdout, stderr)
                self._first = launch
                self._server = _ForkServer(launch)
                self._server.ask({"notes": str(self._notes)})
                return self._server.fork(launch, stdin, stdout, stderr)
            except OSError:
                self._is_closed = True
                return None

    def close(self) -> None:
        """Decline every later run. Runs that are under way go on."""
        self._is_closed = True
        if server := self._server:
            server.hang_up()  # A thread may hold the lock while it waits for the imports.
        with self._lock:
            if self._server:
                self._server.close()
            self._folder.cleanup()

    def _server_for(self, launch: _Launch, first: _Launch) -> "_ForkServer":
        if not self._servers:
            self._read_notes()
        readers = {
            each for name in launch.changes_from(first) for each in self._readers.get(name, ())
        }
        if self._server and self._servers and readers <= self._left_out:
            return self._server
        self._left_out |= readers
        while self._servers < _MOST_SERVERS and not self._is_closed:
            if self._server:
                self._server.close()
            self._servers += 1
            self._server = _ForkServer(launch)
            unfit = self._server.ask({"modules": self._modules, "left_out": list(self._left_out)})
            if not unfit:
                return self._server
            self._left_out.update(unfit)
        raise ChildProcessError("too many of the libraries cannot be shared")

    def _read_notes(self) -> None:
        # The last line is empty, or is still being written.
        for line in self._notes.read_bytes().split(b"\n")[:-1]:
            match json.loads(line):
                case ["library", module]:
                    self._modules.append(module)
                case ["unfit", packages]:
                    self._left_out.update(packages)
                case ["read", variable, packages]:
                    self._readers.setdefault(variable, set()).update(packages)


class _ForkServer:
    """A process that runs `forking_server.py` in the agent's Python."""

    def __init__(self, launch: _Launch) -> None:
        self._launch = launch
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_SECONDS_TO_IMPORT)
        with theirs:
            self._process = subprocess.Popen(
                [*launch.python, _SERVER, str(theirs.fileno()), *launch.program],
                env=launch.env,
                cwd=launch.cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def ask(self, request: dict[str, Any], descriptors: Sequence[int] = ()) -> Any:
        if sys.platform != "win32":
            socket.send_fds(self._socket, [b"\0"], descriptors)
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        with self._socket.makefile("rb") as answers:
            if not (answer := answers.readline()):
                raise ChildProcessError("the fork server has ended")
        return json.loads(answer)

    def fork(self, launch: _Launch, *streams: int) -> "_Fork":
        ours, theirs = socket.socketpair()
        with theirs:
            request = {"program": launch.program, "changes": launch.changes_from(self._launch)}
            try:
                return _Fork(self.ask(request, [*streams, theirs.fileno()]), ours)
            except OSError:
                ours.close()
                raise

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        if sys.platform != "win32" and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, 9)
        self._process.wait()


class _Fork:
    """A run. It is no child of ours, so its parent sends the exit status."""

    def __init__(self, pid: int, parent: socket.socket) -> None:
        self.pid = pid
        self.returncode: int | None = None
        self._parent = parent

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            if not select.select([self._parent], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout or 0)
            # Only peek, so that every thread that waits is woken.
            self.returncode = int(self._parent.recv(16, socket.MSG_PEEK) or -9)
        return self.returncode

    def __del__(self) -> None:
        self._parent.close()


def _launch(command: str | Sequence[str], env: dict[str, str], cwd: str) -> _Launch | None:
    """How to run `command` from the server, if it is a Python program."""
    words = _expand(command, env, cwd) if isinstance(command, str) else list(command)
    if words[:1] in (["env"], ["exec"]) or isinstance(command, str):
        words = words[words[:1] in (["env"], ["exec"]) :]
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            env[assignment[1]], words = assignment[2], words[1:]
    runner = words[:2] if words[1:2] == ["run"] and words[0] in _PROJECT_RUNNERS else []
    if not (words := words[len(runner) :]):
        return None
    if not (runner or _is_python(words[0])):
        words = _with_interpreter(words, env, cwd)
    if not (words and _is_python(words[0])):
        return None
    python, program = words[:1], words[1:]
    while program and _PYTHON_FLAGS.fullmatch(program[0]):
        python.append(program.pop(0))
    is_module = program[:1] == ["-m"] and len(program) > 1
    if is_module or (program and program[0].endswith(".py")) or _has_shebang(program, cwd):
        return _Launch([*runner, *python], program, env, cwd)
    return None


def _expand(line: str, env: dict[str, str], cwd: str) -> list[str]:
    """The words of a line that is one simple command, as the shell expands them."""
    if _SHELL_OPERATORS.search(line):
        return []
    shell = subprocess.run(
        ["/bin/sh", "-c", f"printf '%s\\0' {line}"], env=env, cwd=cwd, capture_output=True
    )
    return os.fsdecode(shell.stdout).split("\0")[:-1]


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(Path(word).name))


def _with_interpreter(words: list[str], env: dict[str, str], cwd: str) -> list[str]:
    """What the system runs for an executable script, such as `uvicorn`."""
    name = str(Path(cwd, words[0])) if "/" in words[0] else words[0]
    if not (script := shutil.which(name, path=env.get("PATH"))):
        return []
    interpreter = _shebang(Path(script))
    return [*interpreter[interpreter[:1] == ["/usr/bin/env"] :], script, *words[1:]]


def _has_shebang(program: list[str], cwd: str) -> bool:
    return bool(program and _shebang(Path(cwd, program[0])))


def _shebang(script: Path) -> list[str]:
    with suppress(OSError), script.open("rb") as file:
        if file.read(2) == b"#!":
            return os.fsdecode(file.readline(256)).split()
    return []
