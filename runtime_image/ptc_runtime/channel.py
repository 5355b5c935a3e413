"""The two ends of the socket between the supervisor and an interpreter."""

import os
import select
from collections.abc import Iterator
from contextlib import suppress

from ptc_runtime.files import write_all
from ptc_runtime.protocol import MAX_BATCH_BYTES, Frame, FrameParser, Op

_READ_BYTES = 1 << 16


class SupervisorEnd:
    """Never blocks and believes nothing: code may do as it likes with the other end."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.hung_up = False
        self.unsent = memoryview(b"")
        self._parser = FrameParser(MAX_BATCH_BYTES)

    def send(self, frame: Frame) -> None:
        self.unsent = memoryview(bytes(self.unsent) + frame.encode())
        self.flush()

    def flush(self) -> None:
        try:
            with suppress(BlockingIOError):
                self.unsent = self.unsent[os.write(self.descriptor, self.unsent) :]
        except OSError:
            self.unsent = memoryview(b"")

    def receive(self) -> Iterator[Frame]:
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except OSError:
            data = b""
        self.hung_up = not data
        return self._parser.feed(data)


class InterpreterEnd:
    """Blocks: between an answer and the next request, there is nothing else to do."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._parser = FrameParser()
        self._request_id = 0

    def has_request(self) -> bool:
        readable, _, _ = select.select([self._descriptor], [], [], 0)
        return bool(readable)

    def receive(self) -> Frame:
        while data := os.read(self._descriptor, _READ_BYTES):
            for frame in self._parser.feed(data):
                self._request_id = frame.request_id
                return frame
        raise ConnectionError("the supervisor has gone")

    def answer(self, op: Op, head: bytes) -> None:
        write_all(self._descriptor, Frame(op, self._request_id, head).encode())
