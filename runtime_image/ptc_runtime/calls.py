"""Tool calls that wait for the host, and the suspension that gets them answered."""

import asyncio
import itertools
import json
import os
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from ptc_runtime.channel import InterpreterEnd
from ptc_runtime.mistakes import MistakeLog
from ptc_runtime.protocol import MAX_BATCH_BYTES, Op, unpack_results
from ptc_runtime.tracebacks import tool_timeout

MAX_HOLD_SECONDS = 0.25
"""How long calls wait for a loop that never goes idle."""

_BATCH = b'{"calls": [%b]}'


@dataclass
class _Call:
    tool: str
    encoded: bytes
    result: asyncio.Future[str]
    sent: bool = False
    left: bool = False  # Its event loop stopped while it waited.


class Switchboard:
    """Collects calls from every event loop and thread of the interpreter."""

    def __init__(self, channel: InterpreterEnd, mistakes: MistakeLog) -> None:
        self.mistakes = mistakes
        self.seconds_suspended = 0.0
        self._channel = channel
        self.pid = os.getpid()  # Of the one process that may call.
        self._ids = itertools.count(1)
        self._waiting: dict[int, _Call] = {}
        self._waiting_bytes = len(_BATCH)
        self._backstops: dict[asyncio.AbstractEventLoop, asyncio.TimerHandle] = {}
        self._lock = threading.RLock()
        self._in_cell = False
        self._timed_out_after: float | None = None

    @property
    def has_calls(self) -> bool:
        return bool(self._waiting)

    def open(self) -> None:
        self._in_cell = True
        self._ids = itertools.count(1)
        self._timed_out_after = None

    def close(self) -> None:
        """End the cell. A thread that outlives it has no request to answer."""
        with self._lock:
            self._in_cell = False
            for call_id in [*self._waiting]:
                self._settle(call_id, RuntimeError("the cell that made this call has ended"))
            self._cancel_backstops()

    async def call(self, tool: str, input_json: str) -> str:
        if os.getpid() != self.pid:
            raise RuntimeError("tools can't be called from a child process")
        loop = asyncio.get_running_loop()
        with self._lock:
            if not self._in_cell:
                raise RuntimeError("tools can be called only while a cell runs")
            if self._timed_out_after is not None:
                raise tool_timeout(tool, self._timed_out_after)
            call_id = next(self._ids)
            encoded = f"[{call_id},{json.dumps(tool)},{input_json}]".encode()
            if self._waiting_bytes + len(encoded) > MAX_BATCH_BYTES:
                raise ValueError(f"waiting tool calls may hold {MAX_BATCH_BYTES} bytes at most")
            call = self._waiting[call_id] = _Call(tool, encoded, loop.create_future())
            self._waiting_bytes += len(encoded) + 1
            self._arm_backstop(loop)
        try:
            return await call.result
        finally:
            if call_id in self._waiting:  # It was cancelled.
                if call.left and not call.sent:
                    self.mistakes.unawaited(tool)
                with self._lock:
                    self._forget(call_id)
                    if not self._waiting:
                        self._cancel_backstops()

    def loop_stopped(self, loop: asyncio.AbstractEventLoop) -> None:
        for call in [*self._waiting.values()]:
            call.left |= call.result.get_loop() is loop

    def suspend(self) -> bool:
        """If calls are waiting, hand them to the host and block until it answers some."""
        with self._lock:
            self._cancel_backstops()
            batch = [call for call in self._waiting.values() if not call.result.done()]
            if not batch or os.getpid() != self.pid:
                return False
            with suppress(Exception):  # So that an unfinished line is seen during the wait.
                sys.stdout.flush()
            started = time.monotonic()
            for call in batch:
                call.sent = True
            self._channel.answer(Op.SUSPENDED, _BATCH % b",".join(each.encoded for each in batch))
            request = self._channel.receive()
            self.seconds_suspended += time.monotonic() - started

            if request.op is Op.TIME_OUT:
                self._timed_out_after = seconds = request.fields()["seconds"]
                for call_id, call in [*self._waiting.items()]:
                    self._settle(call_id, tool_timeout(call.tool, seconds))
            else:
                for call_id, text in unpack_results(request):
                    self._settle(call_id, text)
            if self._waiting:
                self._arm_backstop(asyncio.get_running_loop())
            return True

    def _settle(self, call_id: int, outcome: str | Exception) -> None:
        if (call := self._forget(call_id)) is None:
            return
        loop = call.result.get_loop()
        with suppress(RuntimeError):  # Its loop is closed.
            if loop is asyncio._get_running_loop():
                _resolve(call.result, outcome)
            else:
                loop.call_soon_threadsafe(_resolve, call.result, outcome)

    def _forget(self, call_id: int) -> _Call | None:
        if call := self._waiting.pop(call_id, None):
            self._waiting_bytes -= len(call.encoded) + 1
        return call

    def _arm_backstop(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop not in self._backstops:
            self._backstops[loop] = loop.call_later(MAX_HOLD_SECONDS, self.suspend)

    def _cancel_backstops(self) -> None:
        while self._backstops:
            self._backstops.popitem()[1].cancel()


def _resolve(future: asyncio.Future[str], outcome: str | Exception) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
