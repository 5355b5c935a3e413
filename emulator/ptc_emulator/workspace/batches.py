"""The Message Batches store. A batch waits on the workspace's clock, and then runs."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from ptc_emulator.journal.events import BatchChanged, Emit
from ptc_emulator.rules.catalog import RuleError, Violation
from ptc_emulator.wire.blocks import Json
from ptc_emulator.wire.errors import UsageError
from ptc_emulator.workspace.clock import Clock, timestamp

MAX_BATCHES = 1000
MAX_TOTAL_BYTES = 512 << 20
_DAY = 86_400
_RESULTS_LAST = 29 * _DAY
# A real batch takes minutes. Here one that was polled is due almost at once, so that a polling
# agent's test is quick, and an agent that does not poll fails as it would in production.
_DUE_AFTER, _DUE_AFTER_IF_POLLED = 60, 1
_AT_ONCE = 8
_PATIENCE_SECONDS = 10  # How long a poll waits for a batch that is running.

# From a batch's id and one of its requests to that request's `result`.
Answer = Callable[[str, Json], Awaitable[Json]]


@dataclass(eq=False)
class Batch:
    id: str
    size: int  # In bytes.
    total: int
    waiting: Iterator[Json]
    answer: Answer
    created_at: float
    was_polled: bool = False
    canceled_at: float | None = None
    ended_at: float | None = None
    task: "asyncio.Task[None] | None" = None
    lines: list[bytes] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def is_archived(self, now: float) -> bool:
        return self.ended_at is not None and now >= self.created_at + _RESULTS_LAST

    def describe(self, now: float, results_url: str) -> Json:
        unfinished = "canceling" if self.canceled_at else "in_progress"
        counts = self.counts if self.ended_at else Counter(processing=self.total)
        kinds = ("processing", "succeeded", "errored", "canceled", "expired")
        times = {
            "created_at": self.created_at,
            "expires_at": self.created_at + _DAY,
            "ended_at": self.ended_at,
            "cancel_initiated_at": self.canceled_at,
            "archived_at": self.created_at + _RESULTS_LAST if self.is_archived(now) else None,
        }
        return {
            "id": self.id,
            "type": "message_batch",
            "processing_status": "ended" if self.ended_at else unfinished,
            "request_counts": {kind: counts[kind] for kind in kinds},
            **{name: time and timestamp(time) for name, time in times.items()},
            "results_url": results_url if self.ended_at else None,
        }


class Batches:
    def __init__(
        self,
        clock: Clock,
        emit: Emit,
        spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"],
    ) -> None:
        self._clock = clock
        self._emit = emit
        self._spawn = spawn
        self.by_id: dict[str, Batch] = {}

    def create(self, batch_id: str, requests: list[Json], size: int, answer: Answer) -> Batch:
        held = sum(batch.size for batch in self.by_id.values())
        if len(self.by_id) >= MAX_BATCHES or held + size > MAX_TOTAL_BYTES:
            raise UsageError(
                f"a workspace holds at most {MAX_BATCHES} batches and {MAX_TOTAL_BYTES >> 20} MB "
                "of their requests. Delete some, or reset."
            )
        batch = Batch(batch_id, size, len(requests), iter(requests), answer, self._clock.now())
        self.by_id[batch_id] = batch
        self._emit(BatchChanged(None, batch_id, "created", f"{batch.total} request(s)"))
        return batch

    def get(self, batch_id: str) -> Batch:
        if batch_id not in self.by_id:
            raise RuleError(Violation("batch-not-found", id=batch_id))
        return self.by_id[batch_id]

    async def poll(self, batches: list[Batch]) -> None:
        """Bring batches up to date for a client that asks about them."""
        await self.run_due(batches)
        for batch in batches:
            batch.was_polled = True

    async def run_due(self, batches: list[Batch]) -> None:
        now = self._clock.now()
        for batch in batches:
            delay = _DUE_AFTER_IF_POLLED if batch.was_polled else _DUE_AFTER
            if not batch.task and (batch.canceled_at or now >= batch.created_at + delay):
                batch.task = self._spawn(self._run(batch))
        if running := [batch.task for batch in batches if batch.task and not batch.ended_at]:
            await asyncio.wait(running, timeout=_PATIENCE_SECONDS)

    def cancel(self, batch: Batch) -> None:
        if not batch.ended_at:
            batch.canceled_at = batch.canceled_at or self._clock.now()

    def delete(self, batch: Batch) -> None:
        if not batch.ended_at:
            raise RuleError(Violation("batch-in-progress"))
        del self.by_id[batch.id]

    def results(self, batch: Batch) -> bytes:
        """JSON lines. As from the real API, they are not in the order of the requests."""
        if not batch.ended_at or batch.is_archived(self._clock.now()):
            raise RuleError(Violation("batch-not-found/results", id=batch.id))
        return b"".join(batch.lines[1::2] + batch.lines[::2][::-1])

    async def _run(self, batch: Batch) -> None:
        await asyncio.gather(*(self._work_on(batch) for _ in range(_AT_ONCE)))
        batch.ended_at = self._clock.now()
        counts = ", ".join(f"{count} {kind}" for kind, count in batch.counts.items())
        self._emit(BatchChanged(None, batch.id, "ended", counts))

    async def _work_on(self, batch: Batch) -> None:
        for request in batch.waiting:
            position = len(batch.lines)
            batch.lines.append(b"")  # Its place, so that the order never depends on timing.
            if batch.canceled_at:
                result = {"type": "canceled"}
            elif self._clock.now() >= batch.created_at + _DAY:
                result = {"type": "expired"}
            else:
                result = await batch.answer(batch.id, request)
                await asyncio.sleep(0)  # A run of refusals would otherwise hold up the server.
            batch.counts[result["type"]] += 1
            line = {"custom_id": request["custom_id"], "result": result}
            batch.lines[position] = orjson.dumps(line) + b"\n"
