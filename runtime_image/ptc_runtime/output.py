"""Standard output and error, captured at the descriptor so that subprocesses count."""

import os
from collections.abc import Collection
from contextlib import suppress

from ptc_runtime.protocol import LIVE_OUTPUT_BYTES

_READ_BYTES = 1 << 16
_MAX_READS = 32  # No pipe holds more, but a writer outside its process group may never stop.


class Output:
    """Two pipes. A process and its descendants write to them, and the supervisor reads."""

    def __init__(self, limit: int) -> None:
        self._streams = _Pipe(limit), _Pipe(limit)
        self.readers = [stream.reader for stream in self._streams]
        self.writers = [stream.writer for stream in self._streams]

    @property
    def overflowed(self) -> bool:
        return any(stream.overflowed for stream in self._streams)

    def read(self, readable: Collection[int]) -> None:
        for stream in self._streams:
            if stream.reader in readable:
                stream.read()

    def drain(self) -> None:
        for stream in self._streams:
            for _ in range(_MAX_READS):
                if not stream.read():
                    break

    def unseen(self) -> list[bytes]:
        """What each stream has gained since the last call, within `LIVE_OUTPUT_BYTES`."""
        return [stream.unseen() for stream in self._streams]

    def take(self) -> list[bytes]:
        """All that each stream holds, leaving it empty."""
        return [stream.take() for stream in self._streams]


class _Pipe:
    def __init__(self, limit: int) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self._limit = limit
        self._data = bytearray()
        self._seen = 0

    @property
    def overflowed(self) -> bool:
        return len(self._data) > self._limit

    def read(self) -> bool:
        """Read some of what is in the pipe, and return whether there was any."""
        try:
            data = os.read(self.reader, _READ_BYTES)
        except BlockingIOError:
            return False
        self._data += data[: self._limit + 1 - len(self._data)]
        return bool(data)

    def unseen(self) -> bytes:
        data = self._data[self._seen : min(self._limit, LIVE_OUTPUT_BYTES)]
        self._seen += len(data)
        return bytes(data)

    def take(self) -> bytes:
        data, self._data, self._seen = self._data, bytearray(), 0
        return bytes(data[: self._limit])


class Leftovers:
    """The pipes of executions that have ended. Background jobs write on, into no result."""

    def __init__(self) -> None:
        self.readers: list[int] = []

    def adopt(self, output: Output) -> None:
        self.readers += output.readers
        for writer in output.writers:
            os.close(writer)

    def discard(self, readable: Collection[int]) -> None:
        for reader in [reader for reader in self.readers if reader in readable]:
            with suppress(BlockingIOError):
                if not os.read(reader, _READ_BYTES):
                    self.readers.remove(reader)
                    os.close(reader)
