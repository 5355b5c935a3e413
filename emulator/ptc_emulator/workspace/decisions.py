"""Where a workspace puts each decision point to its plans."""

from ptc_emulator.journal.events import Emit, FaultFired
from ptc_emulator.variations.faults import AnyFault, Fault
from ptc_emulator.variations.plans import Decide, Plan, QueuedFaults, StepFaults
from ptc_emulator.variations.points import NO_STEP, Point, PointKind, Trait
from ptc_emulator.variations.replay import Replay
from ptc_emulator.workspace.conversations import Conversation


class Decisions:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._steps = StepFaults()
        self.queued = QueuedFaults()
        self.replay: Replay | None = None

    @property
    def may_vary(self) -> bool:
        """False if no plan could answer any point that has been reached so far."""
        return bool(self.queued.waiting or self.replay or self._steps.reached)

    def at(
        self,
        kind: PointKind,
        conversation: Conversation | None,
        step: int = NO_STEP,
        *traits: Trait,
    ) -> AnyFault | None:
        """The fault that fires here, which the caller must apply. A step's own comes first."""
        step_plans = self._step_plans(conversation, step)
        if not self.may_vary:
            return None
        ordinal = occurrence = 0
        if conversation:
            ordinal, occurrence = conversation.ordinal, conversation.points.get((kind, step), 0)
            conversation.points[kind, step] = occurrence + 1
        point = Point(kind, ordinal, step, occurrence, frozenset(traits))
        # A batch has no connection to drop, and no SDK retries its lines.
        replay = None if conversation and conversation.in_batch else self.replay
        for plan in (*step_plans, self.queued, replay):
            if plan and (fault := plan.at(point)):
                self._emit(FaultFired(conversation.id if conversation else None, fault.type))
                return fault
        return None

    def within(self, conversation: Conversation) -> Decide:
        return lambda kind, step, *traits: self.at(kind, conversation, step, *traits)

    def unfired(self) -> list[tuple[Fault, str]]:
        """Each fault that was asked for and has never fired, and where it was asked for."""
        return self._steps.unfired() + self.queued.unfired()

    def _step_plans(self, conversation: Conversation | None, step: int) -> list[Plan]:
        script = conversation and conversation.script
        if script and 0 <= step < len(script.steps) and (fault := script.steps[step].fault):
            return [self._steps.plan_for(fault, (script.identity, step), script.step_name(step))]
        return []
