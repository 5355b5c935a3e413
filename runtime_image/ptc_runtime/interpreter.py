"""The process that runs cells, one after another, in one namespace."""

import ast
import asyncio
import builtins
import importlib
import json
import os
import signal
import sys
from collections.abc import Awaitable
from contextlib import suppress
from types import ModuleType
from typing import IO, NoReturn

from ptc_runtime import event_loop, tracebacks
from ptc_runtime.calls import Switchboard
from ptc_runtime.channel import InterpreterEnd
from ptc_runtime.files import write_all
from ptc_runtime.protocol import Cell, Op
from ptc_runtime.stubs import Stubs

_CHANNEL = 3
_REHEARSAL = Cell(code="await __import__('asyncio').sleep(0)", filename="<rehearsal>", stubs={})


def serve() -> NoReturn:
    """Take over a fork of the supervisor whose descriptor 3 is its channel."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pid = os.getpid()
    channel = InterpreterEnd(_CHANNEL)
    interpreter = Interpreter(channel)
    if not channel.has_request():
        # A fork pays for each page that it first touches. Better now than during the first cell.
        interpreter.run(_REHEARSAL)
    while True:
        request = channel.receive()
        os.environ["OUTPUT_DIR"] = request.fields()["output_folder"]
        return_code = interpreter.run(json.loads(request.body))
        if os.getpid() != pid:  # The code forked, and this is its child.
            os._exit(return_code)
        try:
            channel.answer(Op.FINISHED, b'{"return_code": %d}' % return_code)
        except OSError:  # The code closed the channel. An exit says the same.
            os._exit(return_code)


class Interpreter:
    def __init__(self, channel: InterpreterEnd) -> None:
        # A real `__main__`, so that pickle and multiprocessing find what cells define.
        main = sys.modules["__main__"] = ModuleType("__main__")
        self._namespace = vars(main)
        self._namespace["__builtins__"] = builtins
        self._streams = _StandardStreams()
        self._switchboard = Switchboard(channel)
        self._stubs = Stubs(self._namespace, self._switchboard)
        event_loop.install(self._switchboard)
        self._loop = event_loop.SuspendingLoop(self._switchboard)

    def run(self, cell: Cell) -> int:
        self._prepare(cell)
        self._switchboard.open()
        error = self._execute(cell["code"], cell["filename"])
        self._switchboard.close()
        return_code, complaint = (0, "") if error is None else tracebacks.report(error)
        self._streams.finish(complaint)
        return return_code

    def _prepare(self, cell: Cell) -> None:
        self._streams.restore()
        importlib.invalidate_caches()  # A command may have written a module since the last cell.
        if self._loop.is_closed():
            self._loop = event_loop.SuspendingLoop(self._switchboard)
        asyncio.set_event_loop(self._loop)
        self._stubs.define(cell["stubs"])
        self._namespace["__file__"] = cell["filename"]
        sys.argv = [cell["filename"]]
        tracebacks.register_source(cell["filename"], cell["code"])

    def _execute(self, source: str, filename: str) -> BaseException | None:
        """Run a cell, and return the exception that ended it."""
        try:
            code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            # With top-level `await`, this runs nothing yet and gives a coroutine.
            if (coroutine := eval(code, self._namespace)) is None:
                return None
            return self._loop.run_until_complete(_outcome(coroutine))
        except BaseException as error:
            return error
        finally:
            with suppress(BaseException):  # The cell's outcome stands, whatever its tasks do now.
                self._loop.cancel_tasks()


async def _outcome(cell: Awaitable[None]) -> BaseException | None:
    """Catches inside the loop, so that the loop's frames stay out of the traceback."""
    try:
        await cell
    except BaseException as error:
        return error
    return None


class _StandardStreams:
    """Gives each cell working output, whatever the one before closed or redirected."""

    def __init__(self) -> None:
        self._spares = {number: os.dup(number) for number in (0, 1, 2)}

    def restore(self) -> None:
        for number, spare in self._spares.items():
            with suppress(OSError):
                os.dup2(spare, number)
        with suppress(OSError):
            stdin, stdout, stderr = _open(0, "r"), _open(1, "w"), _open(2, "w", "backslashreplace")
            vars(sys).update(stdin=stdin, stdout=stdout, stderr=stderr)
            vars(sys).update(__stdin__=stdin, __stdout__=stdout, __stderr__=stderr)

    def finish(self, complaint: str) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        for descriptor in (self._spares[2], 2) if complaint else ():
            with suppress(OSError):
                write_all(descriptor, complaint.encode(errors="backslashreplace"))
                break


def _open(descriptor: int, mode: str, errors: str = "strict") -> IO[str]:
    # Buffered by line: output keeps its order with that of subprocesses, and survives a crash.
    return open(descriptor, mode, buffering=1, encoding="utf-8", errors=errors, closefd=False)
