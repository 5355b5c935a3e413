"""Decision points: the places where the real API could answer in more than one way."""

from enum import StrEnum, auto
from typing import Any, NamedTuple, Self

NO_STEP = -1


class PointKind(StrEnum):
    REQUEST_ACCEPTED = auto()
    MAY_COMPACT = auto()  # Before a pass, in a request that has the compaction edit.
    PASS_STARTS = auto()
    CALLS_CHOSEN = auto()  # By the audit's made-up conversation.
    BLOCK_WRITTEN = auto()  # The first of its type in a pass.
    BLOCK_SPLIT = auto()  # Into deltas.
    ROUND_ENDS = auto()  # The model has made server calls, and they have not run yet.
    TOOL_STARTS = auto()
    CALLS_GROUPED = auto()  # Code waits for several calls.
    CODE_SUSPENDS = auto()
    EVENT_SENT = auto()


class Trait(StrEnum):
    """Something that is true at a point, and that a variation may need."""

    MESSAGE = auto()  # The request asks for a message, not for a file or a batch.
    THREADED = auto()
    CONTINUES_THREAD = auto()
    STREAMED = auto()
    OPENS_RESPONSE = auto()
    FIRST_EVENT = auto()  # Of a response, or of a pass in it.
    MIDWAY = auto()  # A few events later.
    IN_BLOCK = auto()  # Before the last delta of a pass's first text or call.
    TEXT = auto()
    CITABLE = auto()
    CALL = auto()
    MAY_THINK = auto()
    UNTHOUGHT = auto()  # The pass has no thinking of its own.
    CALLS_FROM_CODE = auto()
    CAN_MIX = auto()  # A direct call could come beside these server calls.
    CAN_MISFIT = auto()  # There is an input that the tool's schema would refuse.
    BEFORE_ANSWER = auto()  # One more server call could come first.


class Point(NamedTuple):
    """One decision. Apart from its traits, it is an address that a rerun reaches again."""

    kind: PointKind
    conversation: int  # Which of the workspace's, from 1. 0 stands for none.
    step: int  # Which pass of the model, from 0. `NO_STEP` for a point between passes.
    occurrence: int  # How many points of this kind that pass has had before.
    traits: frozenset[Trait]

    @property
    def address(self) -> tuple[PointKind, int, int, int]:
        return self[:4]

    def as_json(self) -> list[Any]:
        return [*self.address, sorted(self.traits)]

    @classmethod
    def from_json(cls, values: list[Any]) -> Self:
        kind, conversation, step, occurrence, traits = values
        return cls(PointKind(kind), conversation, step, occurrence, frozenset(map(Trait, traits)))
