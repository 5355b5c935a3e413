"""One API key's world. A reset replaces it whole."""

import asyncio
import secrets
from collections.abc import Coroutine, Hashable
from typing import Any, TypeVar

from ptc_emulator.journal.records import Problem
from ptc_emulator.journal.store import JournalStore
from ptc_emulator.lru import LruMap, Quota
from ptc_emulator.scripts.folder import ScriptFolder
from ptc_emulator.settings import Settings
from ptc_emulator.variations.faults import Fault
from ptc_emulator.verdict.verifier import Verifier
from ptc_emulator.wire.ids import opaque_id
from ptc_emulator.wire.reply import Reply
from ptc_emulator.workspace.clock import Clock
from ptc_emulator.workspace.containers import Containers, SandboxBudget
from ptc_emulator.workspace.conversations import Conversation, Conversations
from ptc_emulator.workspace.faults import Faults
from ptc_emulator.workspace.files import Files
from ptc_emulator.workspace.library import Library
from ptc_emulator.workspace.lifecycle import State
from ptc_emulator.workspace.prompt_cache import PromptCache
from ptc_emulator.workspace.threads import Threads

T = TypeVar("T")

_KEPT_REPLIES = Quota(2048)


class Workspace:
    def __init__(
        self,
        label: str,
        settings: Settings,
        sandboxes: SandboxBudget,
        folder: ScriptFolder,
        journals: JournalStore,
    ) -> None:
        self.label = label
        self.clock = Clock()
        self.journal = journals.open(label, self.clock.now)
        self.verifier = Verifier()
        self.library = Library(folder)
        self.faults = Faults()
        self.conversations = Conversations(secrets.token_hex(8))
        self.threads = Threads(self.clock, self.journal)
        self.files = Files(self.clock, self.new_id)
        self.prompt_cache = PromptCache(self.clock)
        self.containers = Containers(
            sandboxes, self.clock, self.journal, settings.container_ttl, self.spawn
        )
        # Replies to resumes, with a digest of the results that each was given.
        self.resumes = LruMap[Hashable, tuple[int, Reply]](_KEPT_REPLIES)
        # Replies that were cut short, by a digest of the request that will be sent again.
        self.interrupted = LruMap[int, tuple[Conversation, Reply]](_KEPT_REPLIES)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._serials: dict[str, int] = {}
        if settings.seed is not None:
            self.seed(settings.seed)

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    def seed(self, seed: int) -> None:
        self.conversations.salt = str(seed)

    def new_id(self, prefix: str) -> str:
        serial = self._serials[prefix] = self._serials.get(prefix, 0) + 1
        return opaque_id(prefix, f"{self.conversations.salt}:{serial}")

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def inject(self, faults: list[Fault]) -> None:
        self.faults.add(faults)
        for container in reversed(self.containers.all()):
            waits = container.state is State.SUSPENDED and not container.holders
            if waits and self.fired(self.faults.take_queued({"container_lost"}), container.made_by):
                self.containers.lose(container)

    def fired(self, fault: Fault | None, conversation: Conversation) -> Fault | None:
        """Note that `fault`, if there is one, strikes now."""
        if fault:
            self.journal.record("fault", conversation.id, type=fault.type)
            self.verifier.struck(fault, conversation)
        return fault

    def problems(self) -> list[Problem]:
        return self.verifier.problems(self.library.posted.values())

    def expire_due(self) -> None:
        self.containers.expire_due()
        self.threads.expire_due()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self.containers.close()
        self.threads.close()
        self.conversations.close()
        self.resumes.clear()
        self.interrupted.clear()
        self.files.close()
        self.journal.close()
