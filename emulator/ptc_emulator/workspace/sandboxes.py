"""The sandboxes of every workspace, and the limits on them."""

import asyncio
from collections.abc import Callable

from ptc_emulator.lru import LruMap
from ptc_emulator.wire.errors import UsageError
from ptc_sandbox import Installer, Pool, PoolFull, Sandbox, SandboxUnavailable

_FIRST_SPARE_SECONDS = 1


class SandboxBudget:
    def __init__(self, installer: Installer, idle_limit: int, live_limit: int) -> None:
        self.pool = Pool(installer.launcher, max_live=live_limit, installer=installer)
        self._has_leased = False
        self.idle_limit = idle_limit
        # The sandboxes of idle containers, each with the function that drops its container.
        self.idle = LruMap[Sandbox, Callable[[], None]](idle_limit, lambda _, drop: drop())
        self._live_limit = live_limit

    async def lease(self) -> Sandbox:
        try:
            sandbox = await self.pool.lease()
        except PoolFull:
            raise UsageError(
                f"all {self._live_limit} sandboxes are in use (--max-sandboxes). Answer or reset "
                "suspended conversations, or let them expire.",
                529,
            ) from None
        except SandboxUnavailable as error:
            # SDKs retry a 500, and an engine may return.
            status = 500 if self.pool.launcher.can_launch else 422
            raise UsageError(f"no sandbox could be started: {error}", status) from None
        if self._has_leased:
            self.warm()
        else:  # A run of one test would wait at its end for a spare that it never uses.
            asyncio.get_running_loop().call_later(_FIRST_SPARE_SECONDS, self.warm)
        self._has_leased = True
        return sandbox

    def warm(self) -> None:
        """Have a sandbox ready for the next conversation."""
        if self.pool.launcher.can_launch:
            self.pool.warm()

    def release(self, sandbox: Sandbox) -> None:
        self.idle.pop(sandbox, None)
        self.pool.release(sandbox)
