"""One running emulator: its parts, wired together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from ptc_emulator.journal.entries import Archive
from ptc_emulator.journal.log import Log
from ptc_emulator.journal.recorder import Recorder
from ptc_emulator.loop.service import Messages
from ptc_emulator.models.base import StandIn
from ptc_emulator.models.improviser.model import Improviser
from ptc_emulator.models.upstream.connection import Connection
from ptc_emulator.models.upstream.model import WAIVED_RULES, LiveModel
from ptc_emulator.rules.catalog import Judge
from ptc_emulator.scripts.folder import ScriptFolder
from ptc_emulator.settings import Settings
from ptc_emulator.tools.mcp import McpServers
from ptc_emulator.tools.web_pages import Web
from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.containers import Fleet
from ptc_emulator.workspace.registry import Workspaces
from ptc_emulator.workspace.workspace import Workspace
from ptc_sandbox import Launcher, Pool, missing_library_advice

_SWEEP_SECONDS = 1


class Emulation:
    def __init__(self, settings: Settings, launcher: Launcher) -> None:
        """Raises `ScriptError` for a mistake in a script, or a folder that can't be recorded to."""
        self.settings = settings
        self.sandbox_name = launcher.name
        self.log = Log(settings.log)
        url = settings.upstream
        self._upstream = Connection(url, settings.upstream_key) if url else None
        self.judge = Judge(settings.allowed_rules.union(WAIVED_RULES if url else ()))
        self.folder = ScriptFolder(settings.scripts, self.log.notice)
        self.archive = Archive()
        self.archive.watchers += [self.log.write, self._advise_on_libraries]
        pool = Pool(launcher, max_live=settings.max_sandboxes)
        self.fleet = Fleet(pool, settings.idle_containers, settings.max_sandboxes)
        self.workspaces = Workspaces(self._new_workspace, single=settings.single_workspace)
        if settings.record:
            keys = [settings.upstream_key, settings.client_key]
            recorder = Recorder(settings.record, keys, self.workspaces.by_label.__getitem__)
            self.archive.watchers.append(recorder.watch)
        self.messages = Messages(
            self.judge,
            self.fleet,
            Web(settings.web),
            McpServers(settings.mcp_servers),
            self._stand_in(),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.fleet.pool:
            self.fleet.pool.warm()
            sweeper = asyncio.create_task(self._sweep())
            try:
                yield
            finally:
                sweeper.cancel()
                self.workspaces.close()
                self.log.close()
                if self._upstream:
                    await self._upstream.close()

    def _stand_in(self) -> StandIn | None:
        if self._upstream:
            return partial(LiveModel, self._upstream, self.settings.upstream_model)
        return (lambda _: Improviser()) if self.settings.improvise else None

    async def _sweep(self) -> None:
        """Requests check deadlines themselves. This frees what no request comes back for."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.folder.current()
            for workspace in self.workspaces.by_label.values():
                workspace.expire_due()

    def _new_workspace(self, label: str) -> Workspace:
        return Workspace(label, self.settings, self.fleet, self.folder, self.archive)

    def _advise_on_libraries(self, label: str, entry: Json) -> None:
        stderr = entry.get("stderr")
        if stderr and (advice := missing_library_advice(stderr, self.sandbox_name)):
            journal = self.workspaces.by_label[label].journal
            journal.record("notice", entry["conversation"], message=advice)
