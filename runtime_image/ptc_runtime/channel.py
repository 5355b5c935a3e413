"""The two ends of the socket between the supervisor and an interpreter."""

import os
import socket
from collections.abc import Iterator, Sequence

from ptc_runtime.files import write_all
from ptc_runtime.protocol import MAX_BATCH_BYTES, Frame, FrameParser, Op

_READ_BYTES = 1 << 16


class SupervisorEnd:
    """Never blocks and believes nothing: code may do as it likes with the other end."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.descriptor = end.fileno()
        self.hung_up = False
        self.unsent = memoryview(b"")
        self._end = end
        self._parser = FrameParser(MAX_BATCH_BYTES)

    def send(self, frame: Frame, descriptors: Sequence[int] = ()) -> None:
        self.unsent = memoryview(bytes(self.unsent) + frame.encode())
        self.flush(descriptors)

    def flush(self, descriptors: Sequence[int] = ()) -> None:
        try:
            if descriptors:
                sent = socket.send_fds(self._end, [self.unsent], descriptors)
            else:
                sent = self._end.send(self.unsent)
        except BlockingIOError:
            return
        except OSError:
            sent = len(self.unsent)
        self.unsent = self.unsent[sent:]

    def close(self) -> None:
        self._end.close()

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
        self._end = socket.socket(fileno=descriptor)
        self._parser = FrameParser()
        self._request_id = 0

    def receive_cell(self) -> tuple[Frame, list[int]]:
        """A request, and any new descriptors for standard output and error that come with it."""
        data, descriptors, _, _ = socket.recv_fds(self._end, _READ_BYTES, 2)
        return self.receive(data), descriptors

    def receive(self, data: bytes = b"") -> Frame:
        while (frame := next(self._parser.feed(data), None)) is None:
            if not (data := os.read(self._descriptor, _READ_BYTES)):
                raise ConnectionError("the supervisor has gone")
        self._request_id = frame.request_id
        return frame

    def answer(self, op: Op, head: bytes) -> None:
        write_all(self._descriptor, Frame(op, self._request_id, head).encode())
