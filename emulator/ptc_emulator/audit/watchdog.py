"""Tells when a run hangs or loops, and stops an agent that runs in this process."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from ptc_emulator.audit.runs import Overrun, RunWorkspace, Traffic
from ptc_emulator.testkit.process import EmulatorError

TICK_SECONDS = 0.25
_SILENCES_IN_A_TURN = 5


@dataclass(frozen=True)
class TurnLimits:
    silence: float  # Seconds without a request.
    requests: int
    patient: bool = False  # Wait out the silence wherever the agent could still retry.


class Stopped(SystemExit):
    """Ends an agent's function. Retry loops and event loops, uvloop's too, let this kind pass."""


class Watchdog:
    """Follows one turn's traffic, each time that it is asked to."""

    def __init__(self, workspace: RunWorkspace, limits: TurnLimits, before: int = 0) -> None:
        """`before` is how many requests had arrived when the turn began."""
        self.limits = limits
        self.traffic = Traffic(requests=before)
        self.overrun: Overrun | None = None
        self._workspace = workspace
        self._before = before
        self._began = self._last_request = time.monotonic()

    @property
    def requests(self) -> int:
        return self.traffic.requests - self._before

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._last_request

    def check(self) -> Overrun | None:
        earlier = self.traffic
        with suppress(EmulatorError):  # The run will report that the server has gone.
            self.traffic = self._workspace.traffic()
        if self.traffic.requests != earlier.requests:
            self._last_request = time.monotonic()
        self.overrun = self.overrun or self._past_limits()
        return self.overrun

    def _past_limits(self) -> Overrun | None:
        silence, seconds = self.limits.silence, time.monotonic() - self._began
        if self.traffic.offered:
            return Overrun("hang", "It offered tools that have not been admitted.")
        if self.silent_for > silence:
            return Overrun("hang", f"It hung: no request and no end for {silence:.0f} s.")
        if self.requests > self.limits.requests or seconds > _SILENCES_IN_A_TURN * silence:
            return Overrun("loop", f"It was still going after {self.requests} requests.")
        return None


@contextmanager
def stopping_this_thread(watchdog: Watchdog) -> Iterator[None]:
    """Raises `Stopped` in the main thread when it is past its limits, even out of a `sleep`."""
    ended, watched = threading.Event(), threading.get_ident()

    def on_signal(*_: object) -> None:
        if not watchdog.overrun:
            raise KeyboardInterrupt
        if not ended.is_set():
            raise Stopped(watchdog.overrun.account)

    def watch() -> None:
        while not ended.wait(TICK_SECONDS):
            if not watchdog.check() or ended.is_set():
                continue
            if sys.platform == "win32":
                signal.raise_signal(signal.SIGINT)
            else:
                signal.pthread_kill(watched, signal.SIGINT)

    thread = threading.Thread(target=watch, daemon=True)
    earlier = signal.signal(signal.SIGINT, on_signal)
    try:
        thread.start()
        yield
    finally:
        ended.set()
        thread.join()
        signal.signal(signal.SIGINT, earlier)
