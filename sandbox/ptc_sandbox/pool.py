"""Starting a sandbox takes far longer than scrubbing one, so sandboxes are reused.

    starting --> ready --> leased --> scrubbing --> ready, or destroyed
                   \\-----> spare ---> pinging ----> ready, or destroyed

A sandbox that has just proved itself ready goes to the longest waiter, or else becomes a spare. A
new one is started only for a waiter that no spare, and no sandbox on its way, will serve.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from ptc_runtime.protocol import Op
from ptc_sandbox.connection import PATIENCE_SECONDS, SandboxConnection
from ptc_sandbox.errors import PoolFull, SandboxLost, SandboxUnavailable
from ptc_sandbox.installer import Installer
from ptc_sandbox.launcher import Launcher
from ptc_sandbox.sandbox import Sandbox

_log = logging.getLogger(__name__)

_MAX_STARTING = 4  # More at once start no sooner, and a release may yet make them needless.
_PING_SECONDS = 5
_TRUSTED_SECONDS = 0.25  # A spare whose scrub is this recent needs no ping.
_CLOSED = "the pool is closed"


class Pool:
    """Leases sandboxes. It belongs to the event loop that first uses it."""

    def __init__(
        self,
        launcher: Launcher,
        *,
        max_live: int = 256,
        max_spares: int = 64,
        installer: Installer | None = None,
    ) -> None:
        self.launcher = launcher
        self._installer = installer or Installer(launcher)
        self._max_live = max_live
        self._max_spares = max_spares
        self._leased: set[Sandbox] = set()
        self._spares: deque[SandboxConnection] = deque()
        self._returning: set[SandboxConnection] = set()  # Being scrubbed or pinged.
        self._starting = 0
        self._waiters: deque[asyncio.Future[Sandbox]] = deque()
        self._closed = False
        self._changing_launcher = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._threads = ThreadPoolExecutor(2 * _MAX_STARTING, thread_name_prefix="ptc-sandbox")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    def warm(self) -> None:
        """Start a spare in the background, unless there is one or one is on its way."""
        if not self._closed and not self._spares and self._surplus <= 0:
            self._start()

    async def lease(self) -> Sandbox:
        """A live sandbox that shows no trace of any other lease.

        Raises `PoolFull` at once if `max_live` are leased, or `SandboxUnavailable`.
        """
        if self._closed:
            raise SandboxUnavailable(_CLOSED)
        if len(self._leased) + len(self._waiters) >= self._max_live:
            raise PoolFull(f"all {self._max_live} sandboxes are in use")
        waiter: asyncio.Future[Sandbox] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        if self._spares:  # Sooner ready than any that is on its way.
            self._take_spare()
        self._meet_demand()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            elif not waiter.cancelled() and not waiter.exception():
                self.release(waiter.result())
            raise

    def release(self, sandbox: Sandbox) -> None:
        """Give a sandbox back, in any state. An operation in progress raises `SandboxLost`."""
        self._leased.discard(sandbox)
        if connection := sandbox._end_lease():
            self._recall(connection, Op.SCRUB, PATIENCE_SECONDS)

    async def aclose(self) -> None:
        """Destroy every sandbox: spare, leased or still starting."""
        self._closed = True
        while waiter := self._next_waiter():
            waiter.set_exception(SandboxUnavailable(_CLOSED))
        for sandbox in [*self._leased]:
            self.release(sandbox)
        for connection in self._returning:
            connection.lose(_CLOSED)
        while self._spares:
            self._destroy(self._spares.pop())
        await self._installer.aclose()
        while self._tasks:
            await asyncio.wait(self._tasks)  # Unlike `gather`, it never cancels them.
        self._threads.shutdown(wait=False)

    @property
    def _surplus(self) -> int:
        """How many more sandboxes are on their way than are waited for."""
        return self._starting + len(self._returning) - len(self._waiters)

    def _meet_demand(self) -> None:
        while self._surplus < 0 and self._spares:
            self._take_spare()
        while self._surplus < 0 and self._starting < _MAX_STARTING:
            self._start()

    def _start(self) -> None:
        async def start() -> None:
            try:
                self._offer(connection := await self._open())
                if connection.greeting.fields()["wants_bytecode"]:
                    self._installer.compile_standard_library()
            except Exception as error:
                if self._surplus <= 0 and (waiter := self._next_waiter()):
                    waiter.set_exception(error)
                else:
                    _log.warning("A spare sandbox did not start: %s", error)
            finally:
                self._starting -= 1
            self._meet_demand()

        self._starting += 1
        self._spawn(start())

    async def _open(self) -> SandboxConnection:
        launcher = self.launcher
        try:
            connection = await SandboxConnection.open(launcher, self._threads)
        except SandboxUnavailable as error:
            async with self._changing_launcher:
                if self.launcher is launcher:
                    if not launcher.fallback:
                        raise
                    other = await asyncio.to_thread(launcher.fallback, error)
                    self.launcher = self._installer.launcher = other
            return await self._open()
        launcher.fallback = None
        return connection

    def _take_spare(self) -> None:
        spare = self._spares.popleft()  # The oldest has had the most time to warm up.
        if spare.answered_within(_TRUSTED_SECONDS):
            self._offer(spare)
        else:
            self._recall(spare, Op.PING, _PING_SECONDS)

    def _recall(self, connection: SandboxConnection, op: Op, within: float) -> None:
        async def recall() -> None:
            try:
                await connection.ask(op, within=within)
            except SandboxLost:
                self._destroy(connection)
            else:
                self._offer(connection)
            finally:
                self._returning.remove(connection)
            self._meet_demand()

        self._returning.add(connection)
        self._spawn(recall())

    def _offer(self, connection: SandboxConnection) -> None:
        if waiter := self._next_waiter():
            self._leased.add(sandbox := Sandbox(connection, self._installer))
            waiter.set_result(sandbox)
        elif self._closed or len(self._spares) >= self._max_spares:
            self._destroy(connection)
        else:
            self._spares.append(connection)

    def _next_waiter(self) -> asyncio.Future[Sandbox] | None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).cancelled():
                return waiter
        return None

    def _destroy(self, connection: SandboxConnection) -> None:
        async def destroy() -> None:
            if complaint := await connection.destroy():
                _log.debug("A sandbox was destroyed. It last said: %r", complaint)

        self._spawn(destroy())

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
