"""The faults that the page offers, and those that wait to fire."""

from itertools import islice
from typing import get_args

from ptc_emulator.journal.events import Event, RequestArrived
from ptc_emulator.variations.faults import TYPES_BY_OPTION, VARIATIONS, Fault, FaultType
from ptc_emulator.variations.plans import QueuedFaults
from ptc_emulator.wire.blocks import Json
from ptc_emulator.workspace.registry import Workspaces

NEXT = "next"  # In place of a label: the workspace of whichever request arrives next.
_MAX_LISTED = 20


class FaultQueues:
    """An observer. An agent has no workspace before its first request, so faults can wait here."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces.by_label
        self.for_next = QueuedFaults()

    def observe(self, label: str, event: Event) -> None:
        if self.for_next.waiting and isinstance(event, RequestArrived):
            waiting, self.for_next = self.for_next.waiting, QueuedFaults()
            self._workspaces[label].inject([queued.fault for queued in waiting])

    def cancel(self, fault_id: str) -> None:
        for queue in self._queues().values():
            queue.cancel(fault_id)

    def describe(self) -> Json:
        queues = self._queues()
        described = (
            {
                "id": queued.id,
                "workspace": label,
                "type": queued.fault.type,
                "times": queued.fault.times - queued.fired,
                "needs": queued.fault.variation.chance,
            }
            for label, queue in queues.items()
            for queued in queue.waiting
        )
        total = sum(len(queue.waiting) for queue in queues.values())
        return {"listed": list(islice(described, _MAX_LISTED)), "total": total}

    def _queues(self) -> dict[str, QueuedFaults]:
        own = {label: each.decisions.queued for label, each in self._workspaces.items()}
        return {NEXT: self.for_next, **own}


def fault_types() -> list[Json]:
    """Each public type, with the JSON Schema of each option that it takes."""
    schemas = Fault.model_json_schema()["properties"]
    return [
        {
            "type": name,
            "status": VARIATIONS[name].status,
            "needs": VARIATIONS[name].chance,
            "options": {"times": schemas["times"]}
            | {each: schemas[each] for each, types in TYPES_BY_OPTION.items() if name in types},
        }
        for name in get_args(FaultType)
    ]
