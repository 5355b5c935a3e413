"""Stops and continues a lease's processes, and keeps time only while they run."""

import time

from ptc_runtime.processes import Processes

_TICK_SECONDS = 0.025
_GRACE_SECONDS = 0.01


class Freezer:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._frozen_since: float | None = time.monotonic()
        self._freeze_at: float | None = None
        self.next_tick = time.monotonic() + _TICK_SECONDS
        """When limits are next checked and live output is sent. Time frozen puts it off."""

    def freeze(self) -> None:
        self._processes.freeze()
        self._freeze_at, self._frozen_since = None, self._frozen_since or time.monotonic()

    def freeze_soon(self) -> None:
        """A quick client resumes first, which spares the signals and the wake-ups they cause."""
        self._freeze_at = time.monotonic() + _GRACE_SECONDS

    def freeze_if_due(self) -> float | None:
        """Return how long remains until it is due, if it is still to come."""
        if self._freeze_at and (remaining := self._freeze_at - time.monotonic()) > 0:
            return remaining
        if self._freeze_at:
            self.freeze()
        return None

    def thaw(self) -> None:
        if self._frozen_since:
            self._processes.thaw()
            self.next_tick += time.monotonic() - self._frozen_since
        self._freeze_at = self._frozen_since = None

    def ticked(self, started: float) -> None:
        now = time.monotonic()
        self.next_tick = now + max(_TICK_SECONDS, now - started)  # Many forks are slow to measure.
