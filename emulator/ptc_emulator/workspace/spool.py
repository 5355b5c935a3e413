"""The content of many files in one nameless temporary file.

The system removes it when the process ends, however that happens.
"""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

_BLOCK_BYTES = 64 << 10
_IN_MEMORY_BYTES = 256 << 10  # So that most workspaces need no file descriptor.


class Spool:
    def __init__(self) -> None:
        self.file = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115 - closed in `__del__`
        self.free: list[int] = []
        self._end = 0

    def allocate(self) -> int:
        """The offset of a block that nobody uses."""
        if self.free:
            return self.free.pop()
        self._end += _BLOCK_BYTES
        return self._end - _BLOCK_BYTES

    def __del__(self) -> None:
        self.file.close()


class Content:
    """One file's bytes. Its blocks are used again once nothing, not even a download, holds it."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._blocks: list[int] = []
        self.size = 0

    def append(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            if not (used := self.size % _BLOCK_BYTES):
                self._blocks.append(self._spool.allocate())
            self._spool.file.seek(self._blocks[-1] + used)
            written = self._spool.file.write(rest[: _BLOCK_BYTES - used])
            self.size, rest = self.size + written, rest[written:]

    def chunks(self) -> Iterator[bytes]:
        for number, offset in enumerate(self._blocks):
            self._spool.file.seek(offset)
            yield self._spool.file.read(min(_BLOCK_BYTES, self.size - number * _BLOCK_BYTES))

    def __del__(self) -> None:
        self._spool.free += self._blocks
