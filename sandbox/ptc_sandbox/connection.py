"""The host's end of the conversation with one supervisor, over all of its leases."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Self, cast

from ptc_runtime.protocol import MAX_BATCH_BYTES, Frame, FrameParser, Op, ProtocolError, Role
from ptc_sandbox.errors import SandboxLost, SandboxUnavailable
from ptc_sandbox.launcher import Launcher, Limits, Link, bootstrap_payload

PATIENCE_SECONDS = 30.0
"""How long a supervisor may take over anything, beyond the time that it allows to code."""


class SandboxConnection(asyncio.Protocol):
    """Reads at all times, so the sandbox never blocks on a write and its death is noticed."""

    greeting: Frame
    _transport: asyncio.Transport

    def __init__(self, link: Link, limits: Limits, threads: Executor) -> None:
        self.link = link
        self.limits = limits
        self.on_output: Callable[[Frame], None] | None = None
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._parser = FrameParser(MAX_BATCH_BYTES + 2 * limits.output_bytes)
        self._request_id = 0
        self._answered_at = -math.inf
        self._answer: asyncio.Future[Frame | SandboxLost] = self._loop.create_future()
        self._lost: str | None = None
        self._closed = asyncio.Event()

    @classmethod
    async def open(
        cls,
        launcher: Launcher,
        threads: Executor,
        *,
        installer: bool = False,
        network: bool = False,
    ) -> Self:
        """Start a sandbox or an installer. Never cancel this: nothing would own it."""
        loop = asyncio.get_running_loop()
        try:
            launch = (
                partial(launcher.launch_installer, network=network)
                if installer
                else launcher.launch
            )
            link = await loop.run_in_executor(threads, launch)
        except OSError as error:
            raise SandboxUnavailable(f"could not start a sandbox: {error}") from error
        self = cls(link, launcher.limits, threads)
        await loop.create_connection(lambda: self, sock=link.socket)
        try:
            role: Role = "installer" if installer else "supervisor"
            self.greeting = await self._exchange(
                bootstrap_payload(link.settings, role=role), PATIENCE_SECONDS
            )
        except SandboxLost as error:
            reason = await self.destroy() or error
            raise SandboxUnavailable(
                f"the {launcher.name} sandbox did not start: {reason}"
            ) from None
        return self

    async def ask(
        self, op: Op, body: bytes = b"", /, *, within: float = PATIENCE_SECONDS, **fields: object
    ) -> Frame:
        """Send a request and wait for its answer. An earlier one still open is abandoned."""
        if self._lost:
            raise SandboxLost(self._lost)
        self.abandon_request("another operation was started on the sandbox")
        self._request_id = (self._request_id + 1) % 2**32
        self._answer = self._loop.create_future()
        request = Frame.of(op, self._request_id, body, **fields)
        answer = await self._exchange(request.encode(), within)
        self._answered_at = self._loop.time()
        return answer

    def answered_within(self, seconds: float) -> bool:
        """Whether it has answered a request that recently, and not been lost since."""
        return not self._lost and self._loop.time() - self._answered_at < seconds

    def abandon_request(self, reason: str) -> None:
        if not self._answer.done():
            self._answer.set_result(SandboxLost(reason))

    def lose(self, reason: str) -> SandboxLost:
        """Hang up, which makes a supervisor that is still alive exit."""
        if not self._lost:
            self._lost = reason
            self.abandon_request(reason)
            self._transport.abort()
        return SandboxLost(self._lost)

    async def destroy(self) -> str:
        """Return, once nothing is left of the sandbox, what it wrote to standard error."""
        self.lose("the sandbox was destroyed")
        await self._closed.wait()  # An engine won't remove a container whose output lies unread.
        return await self._loop.run_in_executor(self._threads, self.link.destroy)

    async def _exchange(self, request: bytes, within: float) -> Frame:
        answer = self._answer
        if not self._lost:
            self._transport.write(request)
        watchdog = self._loop.call_later(within, self.lose, "the sandbox stopped answering")
        try:
            outcome = await answer
        finally:
            watchdog.cancel()
        if isinstance(outcome, SandboxLost):
            raise outcome
        return outcome

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            for frame in self._parser.feed(self.link.unwrap(data)):
                if frame.request_id != self._request_id or self._answer.done():
                    continue
                if frame.op is not Op.OUTPUT:
                    self._answer.set_result(frame)
                elif self.on_output:
                    self.on_output(frame)
        except ProtocolError as error:
            self.lose(f"the sandbox sent {error}")

    def eof_received(self) -> None:
        self.lose("the sandbox died, or its engine went away")

    def connection_lost(self, exc: Exception | None) -> None:
        self.eof_received()
        self._closed.set()
