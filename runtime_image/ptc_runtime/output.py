"""Standard output and error, captured at the descriptor so that subprocesses count."""

import os
from contextlib import suppress


class Capture:
    """One pipe. Every process of a lease writes to it, and the supervisor reads."""

    def __init__(self, limit: int) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._limit = limit
        self._data = bytearray()

    @property
    def overflowed(self) -> bool:
        return len(self._data) > self._limit

    def read(self) -> bool:
        """Read some of what is in the pipe, and return whether there was any."""
        with suppress(BlockingIOError):
            data = os.read(self.reader, 1 << 16)
            self._data += data[: self._limit + 1 - len(self._data)]
            return True
        return False

    def drain(self) -> None:
        # No pipe holds more than this. Reading until it is empty could last for ever, if a writer
        # has slipped out of its process group.
        for _ in range(32):
            if not self.read():
                break

    def take(self) -> bytes:
        data, self._data = self._data, bytearray()
        return bytes(data[: self._limit])

    def close(self) -> None:
        os.close(self.reader)
        os.close(self.writer)
