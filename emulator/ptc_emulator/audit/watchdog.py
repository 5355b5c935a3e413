"""Ends a run that hangs or loops."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Literal, Self

from ptc_emulator.testkit.emulator import Emulator
from ptc_emulator.testkit.process import EmulatorError

_TICK_SECONDS = 0.25
_SILENCES_IN_A_RUN = 5


@dataclass(frozen=True)
class Limits:
    silence: float  # Seconds without a request.
    requests: int


@dataclass(frozen=True)
class Overrun:
    kind: Literal["hang", "loop"]
    account: str


class Stopped(BaseException):
    """No `Exception`, so that an agent's retry loop doesn't catch it."""


class Watchdog:
    """Watches from a thread. Once the run is past its limits, calls `stop` until it ends."""

    def __init__(
        self,
        emulator: Emulator,
        limits: Limits,
        stop: Callable[[], None],
        inspect: Callable[[], Overrun | None] = lambda: None,
    ) -> None:
        self.overrun: Overrun | None = None
        self._emulator = Emulator(emulator.url, api_key=emulator.api_key)  # Its own connection.
        self._limits = limits
        self._stop = stop
        self._inspect = inspect
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._requests = 0
        self._began = self._last_request = time.monotonic()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        with closing(self._emulator):
            while not self._ended.wait(_TICK_SECONDS):
                self.overrun = self.overrun or self._inspect() or self._past_limits()
                if self.overrun and not self._ended.is_set():
                    self._stop()

    def _past_limits(self) -> Overrun | None:
        limits, now = self._limits, time.monotonic()
        with suppress(EmulatorError):  # The run will report that the server has gone.
            if (requests := self._emulator.verify().requests) != self._requests:
                self._requests, self._last_request = requests, now
        seconds = now - self._began
        if now - self._last_request > limits.silence:
            return Overrun("hang", f"It hung: no request and no exit for {limits.silence:.0f} s.")
        if self._requests > limits.requests or seconds > _SILENCES_IN_A_RUN * limits.silence:
            return Overrun("loop", f"It was still going after {self._requests} requests.")
        return None


@contextmanager
def watching_this_thread(emulator: Emulator, limits: Limits) -> Iterator[Watchdog]:
    """Raises `Stopped` in the main thread when it is past its limits, even out of a `sleep`."""
    watching = True

    def on_signal(*_: object) -> None:
        if not watchdog.overrun:
            raise KeyboardInterrupt
        if watching:
            raise Stopped(watchdog.overrun.account)

    def interrupt() -> None:
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGINT)
        else:
            signal.pthread_kill(watched, signal.SIGINT)

    watched = threading.get_ident()
    watchdog = Watchdog(emulator, limits, interrupt)
    earlier = signal.signal(signal.SIGINT, on_signal)
    try:
        with watchdog:
            try:
                yield watchdog
            finally:
                watching = False
    finally:
        signal.signal(signal.SIGINT, earlier)
