"""Plans: what answers a decision point with a variation, or leaves it alone."""

import secrets
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ptc_emulator.variations.faults import AnyFault, Fault
from ptc_emulator.variations.points import Point, PointKind, Trait
from ptc_emulator.wire.errors import UsageError

MAX_QUEUED_FAULTS = 10_000


class Plan(Protocol):
    def at(self, point: Point) -> AnyFault | None:
        """The fault that fires here. The caller must apply it."""


class Decide(Protocol):
    def __call__(self, kind: PointKind, step: int, /, *traits: Trait) -> AnyFault | None:
        """Put a point of one conversation to the plans."""


@dataclass(eq=False)
class QueuedFault:
    fault: Fault
    fired: int = 0
    id: str = field(default_factory=lambda: secrets.token_hex(8))


class QueuedFaults:
    """The faults posted to the control API. Each fires at the next point where it applies."""

    def __init__(self) -> None:
        self.waiting: list[QueuedFault] = []

    def add(self, faults: list[Fault]) -> None:
        if len(self.waiting) + len(faults) > MAX_QUEUED_FAULTS:
            raise UsageError(f"at most {MAX_QUEUED_FAULTS} faults can wait; use `times`.")
        self.waiting += map(QueuedFault, faults)

    def cancel(self, fault_id: str) -> None:
        self.waiting = [queued for queued in self.waiting if queued.id != fault_id]

    def at(self, point: Point) -> Fault | None:
        for queued in self.waiting:
            if queued.fault.variation.applies_at(point):
                queued.fired += 1
                if queued.fired == queued.fault.times:
                    self.waiting.remove(queued)
                return queued.fault
        return None

    def unfired(self) -> list[tuple[Fault, str]]:
        """Each fault that has never fired, and where it was asked for."""
        return [(queued.fault, "was queued") for queued in self.waiting if not queued.fired]


class StepFault(NamedTuple):
    """The plan of one step of a script: its fault, until that has fired often enough."""

    fault: Fault
    key: Hashable
    fired: Counter[Hashable]

    def at(self, point: Point) -> Fault | None:
        variation = self.fault.variation
        # Which step answers a request is known only when its pass starts.
        if variation.at is PointKind.REQUEST_ACCEPTED:
            applies = point.kind is PointKind.PASS_STARTS
        else:
            applies = variation.applies_at(point)
        if not applies or self.fired[self.key] >= self.fault.times:
            return None
        self.fired[self.key] += 1
        return self.fault


class StepFaults:
    """The faults of the steps that conversations have reached."""

    def __init__(self) -> None:
        self._fired = Counter[Hashable]()
        self.reached: dict[Hashable, tuple[Fault, str]] = {}

    def plan_for(self, fault: Fault, key: Hashable, step_name: str) -> Plan:
        self.reached[key] = fault, f"is in {step_name}"
        return StepFault(fault, key, self._fired)

    def unfired(self) -> list[tuple[Fault, str]]:
        return [each for key, each in self.reached.items() if not self._fired[key]]
