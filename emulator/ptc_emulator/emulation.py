"""One running emulator: its parts, wired together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from ptc_emulator.journal.log import Log
from ptc_emulator.journal.store import JournalStore
from ptc_emulator.loop.accept import MessageService
from ptc_emulator.models.base import ModelProvider
from ptc_emulator.models.improviser.model import Improviser
from ptc_emulator.models.upstream.connection import Connection
from ptc_emulator.models.upstream.model import WAIVED_RULES, LiveModel
from ptc_emulator.recording.recorder import Recorder
from ptc_emulator.rules.catalog import RuleSet
from ptc_emulator.scripts.folder import ScriptFolder
from ptc_emulator.settings import Settings
from ptc_emulator.tools.mcp import McpServers
from ptc_emulator.tools.web_pages import Web
from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.containers import SandboxBudget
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
        self.rules = RuleSet(settings.allowed_rules.union(WAIVED_RULES if url else ()))
        self.folder = ScriptFolder(settings.scripts, self.log.notice)
        self.journals = JournalStore()
        self.journals.watchers += [self.log.write, self._advise_on_libraries]
        pool = Pool(launcher, max_live=settings.max_sandboxes)
        self.sandboxes = SandboxBudget(pool, settings.idle_containers, settings.max_sandboxes)
        self.workspaces = Workspaces(self._new_workspace, single=settings.single_workspace)
        if settings.record:
            keys = [settings.upstream_key, settings.client_key]
            recorder = Recorder(settings.record, keys, self.workspaces.by_label.__getitem__)
            self.journals.watchers.append(recorder.watch)
        self.messages = MessageService(
            self.rules,
            self.sandboxes,
            Web(settings.web),
            McpServers(settings.mcp_servers),
            self._stand_in(),
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.sandboxes.pool:
            self.sandboxes.pool.warm()
            sweeper = asyncio.create_task(self._sweep())
            try:
                yield
            finally:
                sweeper.cancel()
                self.workspaces.close()
                self.log.close()
                if self._upstream:
                    await self._upstream.close()

    def _stand_in(self) -> ModelProvider | None:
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
        return Workspace(label, self.settings, self.sandboxes, self.folder, self.journals)

    def _advise_on_libraries(self, label: str, entry: Json) -> None:
        stderr = entry.get("stderr")
        if stderr and (advice := missing_library_advice(stderr, self.sandbox_name)):
            journal = self.workspaces.by_label[label].journal
            journal.record("notice", entry["conversation"], message=advice)
