"""Hands an execution's output to a callback while the execution is still going on."""

import asyncio
import codecs
from collections.abc import Callable
from typing import Literal

from ptc_runtime.protocol import LIVE_OUTPUT_BYTES, Frame, ProtocolError

OutputCallback = Callable[[Literal["stdout", "stderr"], str], object]
"""Given a stream's name and its next text, on the pool's event loop.

It hears the first MiB of each stream: some 40 times a second, and before each suspension. What is
printed just before the end comes only with `Finished`, which always holds everything.
"""

_Decoder = codecs.getincrementaldecoder("utf-8")


class LiveOutput:
    def __init__(self, callback: OutputCallback) -> None:
        self._callback = callback
        self._decoders = _Decoder("replace"), _Decoder("replace")
        self._room = 2 * LIVE_OUTPUT_BYTES

    def feed(self, frame: Frame) -> None:
        split = frame.fields().get("stdout_bytes")
        self._room -= len(frame.body)
        if type(split) is not int or self._room < 0:
            raise ProtocolError("malformed or excess live output")
        # Scheduled, so that a callback that raises is logged and costs nobody their sandbox.
        call = asyncio.get_running_loop().call_soon
        if text := self._decoders[0].decode(frame.body[:split]):
            call(self._callback, "stdout", text)
        if text := self._decoders[1].decode(frame.body[split:]):
            call(self._callback, "stderr", text)
