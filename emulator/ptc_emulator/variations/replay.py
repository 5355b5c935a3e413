"""An audit's plan: it records the points of a run, and may change one of them."""

from dataclasses import dataclass, field

from ptc_emulator.variations.faults import AnyFault
from ptc_emulator.variations.points import Point

MAX_RECORDED_POINTS = 20_000


@dataclass
class Replay:
    """With a `fault`, fires it at `start`, then wherever it applies until its `times` are up."""

    made_up: bool = False  # Whether the audit's tour answers in place of the improviser.
    fault: AnyFault | None = None
    start: Point | None = None
    points: list[Point] = field(default_factory=list)
    fired: int = 0

    def at(self, point: Point) -> AnyFault | None:
        fault = self.fault
        if fault is None:
            if point.conversation and len(self.points) < MAX_RECORDED_POINTS:
                self.points.append(point)
            return None
        is_due = self.fired or self.start is None or point.address == self.start.address
        if not (is_due and self.fired < fault.times and fault.variation.applies_at(point)):
            return None
        self.fired += 1
        return fault
