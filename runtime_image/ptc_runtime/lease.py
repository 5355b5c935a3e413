"""The executions of one lease, from the supervisor's side.

An execution is a cell or a command, and there is one at most:

    none --run--> running --calls wait--> suspended
      ^            |   ^--------resume--------/
      \\--finish---/

Processes run only while an execution is running, and only then does its time count. Whatever the
code does, a running execution ends its turn with exactly one SUSPENDED or FINISHED.
"""

import os
import signal
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from ptc_runtime import bash, interpreter
from ptc_runtime.channel import SupervisorEnd
from ptc_runtime.files import Files, list_outputs
from ptc_runtime.output import Capture
from ptc_runtime.processes import Child, Processes
from ptc_runtime.protocol import Frame, Op, ProtocolError, Settings

_KILLED = 128 + signal.SIGKILL


@dataclass
class _Interpreter:
    process: Child
    channel: SupervisorEnd
    used: bool = False


@dataclass
class _Execution:
    process: Child
    channel: SupervisorEnd | None  # A command has none.
    output_folder: str
    seconds_left: float
    turn: int = 0
    deadline: float | None = None  # Set only while running.


class Lease:
    def __init__(
        self, settings: Settings, processes: Processes, files: Files, send: Callable[[Frame], None]
    ) -> None:
        self._settings = settings
        self._processes = processes
        self._files = files
        self._send = send
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._stdout = Capture(settings["output_bytes"])
        self._stderr = Capture(settings["output_bytes"])
        self._execution: _Execution | None = None
        self._interpreter = self._fork_interpreter()

    def close(self) -> None:
        self._processes.kill_all()
        self._stdout.close()
        self._stderr.close()
        os.close(self._null)
        os.close(self._interpreter.channel.descriptor)

    # Requests from the host

    def run_python(self, request: Frame) -> None:
        self._abandon()
        self._processes.reap()
        stale = request.fields()["fresh"] and self._interpreter.used
        if stale or self._interpreter.process.exit_code is not None:
            self._processes.kill(self._interpreter.process)
            os.close(self._interpreter.channel.descriptor)
            self._interpreter = self._fork_interpreter()
        self._interpreter.used = True
        process, channel = self._interpreter.process, self._interpreter.channel
        folder = self._files.new_output_folder()
        self._execution = _Execution(process, channel, folder, self._settings["cell_seconds"])
        self.resume(Frame.of(Op.RUN_PYTHON, request.turn, request.body, output_folder=folder))

    def run_bash(self, request: Frame) -> None:
        self._abandon()
        folder = self._files.new_output_folder()
        process = self._fork(partial(bash.run, request.fields()["command"], folder))
        self._execution = _Execution(process, None, folder, self._settings["cell_seconds"])
        self.resume(request)

    def resume(self, request: Frame) -> None:
        execution = self._execution
        assert execution, "the host resumes only what is suspended"
        execution.turn = request.turn
        execution.deadline = time.monotonic() + execution.seconds_left
        if execution.channel:
            execution.channel.send(request)
        self._processes.thaw()

    def abort(self, request: Frame) -> None:
        assert self._execution, "the host aborts only what is suspended"
        self._execution.turn = request.turn
        self._kill(self._execution, request.fields()["reason"])

    # The supervisor's loop

    def interests(self) -> tuple[list[int], list[int], float | None]:
        """What to wait for: descriptors to read, descriptors to write, and for how long."""
        execution = self._execution
        if execution is None or execution.deadline is None:
            return [], [], None
        readers, writers = [self._stdout.reader, self._stderr.reader], []
        if (channel := execution.channel) and not channel.hung_up:
            readers.append(channel.descriptor)
            if channel.unsent:
                writers.append(channel.descriptor)
        return readers, writers, min(max(execution.deadline - time.monotonic(), 0), 3600)

    def advance(self, readable: Collection[int]) -> None:
        execution = self._execution
        if execution is None or execution.deadline is None:
            return
        for capture in (self._stdout, self._stderr):
            if capture.reader in readable:
                capture.read()
        try:
            if self._hear_interpreter(execution, readable):
                return
        except ProtocolError as error:
            self._kill(execution, f"Killed: the code wrote to the sandbox's channel ({error}).")
            return

        if (code := execution.process.exit_code) is not None:
            note = f"Killed: {signal.strsignal(-code)} (signal {-code})." if code < 0 else ""
            self._finish(execution, code if code >= 0 else 128 - code, note)
        elif self._stdout.overflowed or self._stderr.overflowed:
            self._kill(execution, "Killed: too much output.")
        elif time.monotonic() >= execution.deadline:
            limit = self._settings["cell_seconds"]
            note = f"detection_timeout: the execution ran for more than {limit:g} seconds."
            self._kill(execution, note, timed_out=True)

    def _hear_interpreter(self, execution: _Execution, readable: Collection[int]) -> bool:
        """Return whether the interpreter has ended the turn."""
        if (channel := execution.channel) is None:
            return False
        if channel.unsent:
            channel.flush()
        if channel.descriptor not in readable or not (frames := [*channel.receive()]):
            return False
        match frames:
            case [Frame(Op.SUSPENDED, execution.turn) as answer]:
                self._suspend(execution, answer)
            case [Frame(Op.FINISHED, execution.turn) as answer]:
                code = answer.fields().get("return_code")
                if type(code) is not int:
                    raise ProtocolError("no return code")
                self._finish(execution, code % 256)
            case _:
                raise ProtocolError("a frame out of turn")
        return True

    # Transitions

    def _suspend(self, execution: _Execution, answer: Frame) -> None:
        assert execution.deadline is not None
        self._processes.freeze()
        execution.seconds_left = execution.deadline - time.monotonic()
        execution.deadline = None
        self._send(answer)

    def _finish(
        self, execution: _Execution, return_code: int, note: str = "", *, timed_out: bool = False
    ) -> None:
        self._processes.freeze()
        self._execution = None
        self._stdout.drain()
        self._stderr.drain()
        notes = [note] if note else []
        if self._stdout.overflowed or self._stderr.overflowed:
            notes.append(f"Output was cut off after {self._settings['output_bytes']} bytes.")
            return_code = return_code or _KILLED  # The same, whether or not it got to its end.
        stdout, stderr = self._stdout.take(), self._stderr.take()
        if notes and stderr and not stderr.endswith(b"\n"):
            stderr += b"\n"
        stderr += "".join(f"{line}\n" for line in notes).encode()
        answer = Frame.of(
            Op.FINISHED,
            execution.turn,
            stdout + stderr,
            stdout_bytes=len(stdout),
            return_code=return_code,
            timed_out=timed_out,
            output_folder=execution.output_folder,
            files=list_outputs(execution.output_folder),
        )
        self._send(answer)

    def _kill(self, execution: _Execution, note: str, *, timed_out: bool = False) -> None:
        # A command that goes wrong does not cost the interpreter its variables.
        self._processes.kill_all(but=None if execution.channel else self._interpreter.process)
        self._finish(execution, _KILLED, note, timed_out=timed_out)

    def _abandon(self) -> None:
        if self._execution:
            self._kill(self._execution, "Killed: another execution has started.")

    # Children

    def _fork_interpreter(self) -> _Interpreter:
        ours, theirs = (end.detach() for end in socket.socketpair())
        process = self._fork(interpreter.serve, theirs)
        os.close(theirs)
        return _Interpreter(process, SupervisorEnd(ours))

    def _fork(self, main: Callable[[], NoReturn], *extra: int) -> Child:
        def start() -> NoReturn:
            with suppress(OSError):  # Earlier code may have locked it.
                os.chdir(self._files.home)
            main()

        descriptors = (self._null, self._stdout.writer, self._stderr.writer, *extra)
        try:
            return self._processes.fork(start, descriptors)
        except BlockingIOError:  # Leftovers have used up the process limit.
            self._processes.kill_all()
            return self._processes.fork(start, descriptors)
