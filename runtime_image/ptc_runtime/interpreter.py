"""The process that runs cells, one after another, in one namespace."""

import ast
import asyncio
import builtins
import importlib
import io
import json
import os
import signal
import sys
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from ptc_runtime import ending, event_loop, spawning, tracebacks
from ptc_runtime.calls import Switchboard
from ptc_runtime.channel import InterpreterEnd
from ptc_runtime.mistakes import MistakeLog
from ptc_runtime.protocol import CellSource, Frame, Op
from ptc_runtime.streams import StandardStreams
from ptc_runtime.stubs import Stubs

CHANNEL = 3
"""The descriptor on which it talks to the supervisor."""

_REHEARSED_CELL = CellSource(
    code="print(await tool({'a': 'b'}), end='')",
    filename="/tmp/",  # No file can be saved there, so nothing is left.
    stubs={"tool": ("tool", ())},
)
_REHEARSAL = (
    Frame.of(
        Op.RUN_PYTHON,
        0,
        json.dumps(_REHEARSED_CELL).encode(),
        folders={"OUTPUT_DIR": ""},
        last=False,
    ).encode()
    + Frame.of(Op.RESUME, 0, sizes=[(1, 0)]).encode()
)
_WARM_UP_RUNS = 10


class Interpreter:
    """A template makes one, and each of its forks connects that copy and serves with it."""

    def __init__(self) -> None:
        # A real `__main__`, so that pickle and multiprocessing find what cells define.
        main = sys.modules["__main__"] = ModuleType("__main__")
        self._namespace = vars(main)
        self._namespace["__builtins__"] = builtins
        self._temporary = os.environ["TMPDIR"]
        self._cells: list[str] = []
        self._awaited = False  # Whether the last cell had a top-level `await`.
        spawning.install(self._cells)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._exit_handlers = ending.ExitHandlers()
        self._streams = StandardStreams()
        self._channel = InterpreterEnd(CHANNEL)
        self._mistakes = MistakeLog()
        self._switchboard = Switchboard(self._channel, self._mistakes)
        self._stubs = Stubs(self._namespace, self._switchboard)
        event_loop.install(self._switchboard)
        self._loop = event_loop.SuspendingLoop(self._switchboard)
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), CHANNEL)
        for _ in range(_WARM_UP_RUNS):  # Python rewrites code as it warms up, which copies pages.
            list(self.rehearse())
        self._loop.close()  # Forks would share its descriptors.

    def rehearse(self) -> Iterator[None]:
        """Run a made-up cell that calls a tool, step by step. Only before `connect`."""
        self._switchboard.pid = os.getpid()
        self._streams.restore()
        yield
        self._open_loop()
        yield
        self._answer(self._channel.receive(_REHEARSAL))
        self._cells.clear()

    def connect(self, channel: int, *outputs: int) -> None:
        """Take over a fork, with these as its channel and its standard output and error."""
        os.dup2(channel, CHANNEL, inheritable=False)
        os.close(channel)
        self._streams.redirect(outputs)
        self._switchboard.pid = os.getpid()

    def serve(self) -> NoReturn:
        while True:
            request, descriptors = self._channel.receive_cell()
            self._streams.redirect(descriptors)
            self._answer(request)

    def _answer(self, request: Frame) -> None:
        outcome = self._run(json.loads(request.body), **request.fields())
        return_code = outcome["return_code"]
        if os.getpid() != self._switchboard.pid:  # The code forked, and this is its child.
            os._exit(return_code)
        try:
            self._channel.answer(Op.FINISHED, json.dumps(outcome).encode())
        except OSError:  # The code closed the channel. An exit says the same.
            os._exit(return_code)

    def _run(self, cell: CellSource, *, folders: dict[str, str], last: bool) -> dict[str, Any]:
        """Run a cell to its end. After the `last`, nothing is kept for another."""
        os.environ.update(folders)
        self._prepare(cell)
        self._switchboard.open()
        self._mistakes.begin()
        error = self._execute(cell["code"], cell["filename"])
        return_code, report = (0, "") if error is None else tracebacks.report(error)
        if report:
            self._streams.write_error(report)
        ending.finish_work(self._exit_handlers)  # Its threads may still call tools.
        mistakes = self._mistakes.collect(is_async=bool(cell["stubs"]) or "async" in cell["code"])
        if return_code or tracebacks.as_tool_timeout(error):  # It never got to its later awaits.
            mistakes["unawaited"].clear()
        self._switchboard.close()
        self._streams.mute_daemon_threads()
        if last:
            ending.shut_down(self._namespace, self._streams.descriptors)
        else:
            ending.save_files(self._namespace, self._streams.descriptors, folders["OUTPUT_DIR"])
        self._streams.flush()
        return {
            "return_code": return_code,
            "has_workers": ending.has_workers(),
            "mistakes": mistakes,
            "awaited": self._awaited,
        }

    def _save(self, cell: CellSource) -> None:
        """Make `__file__` a real file. Without confinement, `/tmp` is not ours to write to."""
        path = self._temporary + cell["filename"].removeprefix("/tmp")
        with suppress(OSError):
            os.mkdir(path.rpartition("/")[0])  # noqa: PTH102 - a fork pays dearly for pathlib
        # Code that filled the disk must still be able to run and clear it.
        with suppress(OSError), io.FileIO(path, "w") as file:
            file.write(cell["code"].encode(errors="replace"))
        self._namespace["__file__"] = path
        sys.argv = [path]
        self._cells.append(cell["code"])

    def _open_loop(self) -> None:
        if self._loop.is_closed():
            self._loop = event_loop.SuspendingLoop(self._switchboard)
        asyncio.set_event_loop(self._loop)

    def _prepare(self, cell: CellSource) -> None:
        if self._cells:  # A command may have written a module since the last one.
            importlib.invalidate_caches()
        self._save(cell)
        self._streams.restore()
        self._open_loop()
        event_loop.Task.count = 0
        self._stubs.define(cell["stubs"])
        tracebacks.register_source(cell["filename"], cell["code"])

    def _execute(self, source: str, filename: str) -> BaseException | None:
        """Run a cell, and return the exception that ended it."""
        self._awaited = False
        try:
            code = compile(source, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            # With top-level `await`, this runs nothing yet and gives a coroutine.
            if (coroutine := eval(code, self._namespace)) is None:
                return None
            self._awaited = True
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
