"""The API's containers: an id and a deadline, around a sandbox that is leased when first needed."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Collection, Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol

from ptc_emulator.journal.store import Journal
from ptc_emulator.lru import LruMap
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.clock import Clock, timestamp
from ptc_emulator.workspace.conversations import Conversation
from ptc_emulator.workspace.lifecycle import Event, State, after
from ptc_sandbox import Pool, PoolFull, Sandbox, SandboxUnavailable

MAX_LATE_OUTCOMES = 1024


class SuspendedCode(Protocol):
    @property
    def waiting(self) -> Collection[str]:
        """The ids of the calls that it waits for."""

    def time_out(self, seconds: float) -> Coroutine[Any, Any, Json]:
        """Fail those calls, run to the end, and give the result."""


@dataclass(eq=False)
class Container:
    id: str
    made_by: Conversation
    owner: "Containers"
    expires_at: float = 0
    state: State = State.IDLE
    sandbox: Sandbox | None = None
    cell: SuspendedCode | None = None
    late_outcome: "asyncio.Task[Json] | None" = None
    uploads: set[str] = field(default_factory=set)
    holders: int = 0  # Requests that use it or wait to. A held container never expires.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def conversation(self) -> str:
        return self.made_by.id

    def describe(self) -> Json:
        return {"id": self.id, "expires_at": timestamp(self.expires_at)}

    def on(self, event: Event) -> None:
        self.state = after(self.state, event)
        if self.state in (State.GONE, State.DROPPED):
            self.owner.retire(self)


class SandboxBudget:
    """The sandboxes of every workspace, and the limits on them."""

    def __init__(self, pool: Pool, idle_limit: int, live_limit: int) -> None:
        self.pool = pool
        self.idle_limit = idle_limit
        self.idle = LruMap[Container, None](idle_limit, lambda oldest, _: oldest.owner.drop(oldest))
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
            raise UsageError(f"no sandbox could be started: {error}", 500) from None
        self.pool.warm()  # The next conversation then finds its interpreter already forked.
        return sandbox


class Containers:
    """One workspace's containers."""

    def __init__(
        self,
        sandboxes: SandboxBudget,
        clock: Clock,
        journal: Journal,
        ttl: float,
        spawn: Callable[[Coroutine[Any, Any, Json]], "asyncio.Task[Json]"],
    ) -> None:
        self._sandboxes = sandboxes
        self._clock = clock
        self._journal = journal
        self._ttl = ttl
        self._spawn = spawn
        self._by_deadline: OrderedDict[str, Container] = OrderedDict()
        self._late = LruMap[str, Container](MAX_LATE_OUTCOMES, self._forget_outcome)

    def all(self) -> list[Container]:
        return [*self._late.values(), *self._by_deadline.values()]

    def create(self, container_id: str, conversation: Conversation) -> Container:
        container = self._by_deadline[container_id] = Container(container_id, conversation, self)
        self.touch(container)
        return container

    def find(self, container_id: str) -> Container | None:
        self.expire_due()
        container = self._by_deadline.get(container_id) or self._late.get(container_id)
        if container and container.state is State.DROPPED:
            raise UsageError(
                f"{container_id} was dropped, with its files and variables, because more than "
                f"{self._sandboxes.idle_limit} containers were idle. Raise --idle-containers."
            )
        return container

    def hold(self, container: Container) -> None:
        container.holders += 1
        self._sandboxes.idle.pop(container, None)

    def let_go(self, container: Container) -> None:
        container.holders -= 1
        if not container.holders and container.state is State.IDLE and container.sandbox:
            self._sandboxes.idle.keep(container, None)

    def touch(self, container: Container) -> None:
        if container.id in self._by_deadline:
            container.expires_at = self._clock.now() + self._ttl
            self._by_deadline.move_to_end(container.id)

    def expire_due(self) -> None:
        now = self._clock.now()
        due = []
        for container in self._by_deadline.values():
            if container.expires_at > now:
                break
            due.append(container)
        for container in due:
            self.expire(container)

    def expire(self, container: Container) -> None:
        if container.holders or container.state in (State.LATE, State.GONE):
            return
        if container.state is not State.DROPPED:
            self._note(container, "expired")
        container.on(Event.DEADLINE)
        if container.cell:
            container.late_outcome = self._spawn(container.cell.time_out(self._ttl))
            container.late_outcome.add_done_callback(lambda _: self._release(container))
            self._late.keep(container.id, self._by_deadline.pop(container.id))

    async def settle(self) -> None:
        """Expire what is due, and wait until the cells that timed out have ended."""
        self.expire_due()
        if outcomes := [late.late_outcome for late in self._late.values() if late.late_outcome]:
            await asyncio.wait(outcomes)

    def drop(self, container: Container) -> None:
        self._note(container, "dropped")
        container.on(Event.DROP)

    def lose(self, container: Container) -> None:
        self._note(container, "lost")
        container.on(Event.LOSE)

    def close(self) -> None:
        for container in self.all():
            container.on(Event.LOSE)

    def retire(self, container: Container) -> None:
        self._sandboxes.idle.pop(container, None)
        self._release(container)
        container.cell = None
        if container.state is State.GONE:
            self._by_deadline.pop(container.id, None)
            self._late.pop(container.id, None)

    def _release(self, container: Container) -> None:
        if container.sandbox:
            self._sandboxes.pool.release(container.sandbox)
            container.sandbox = None

    def _forget_outcome(self, _: str, container: Container) -> None:
        self._journal.limit_hit(f"only {MAX_LATE_OUTCOMES} timed-out executions are kept")
        container.on(Event.LOSE)

    def _note(self, container: Container, change: str) -> None:
        self._journal.record("container", container.conversation, id=container.id, change=change)
