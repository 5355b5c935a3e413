"""Decision points: the places where the real API could answer in more than one way."""

from enum import StrEnum, auto
from typing import NamedTuple

NO_STEP = -1


class PointKind(StrEnum):
    REQUEST_ACCEPTED = auto()
    PASS_STARTS = auto()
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
    STREAMED = auto()
    FIRST_EVENT = auto()  # Of a response, or of a pass in it.
    MIDWAY = auto()  # A few events later.


class Point(NamedTuple):
    """One decision. Apart from its traits, it is an address that a rerun reaches again."""

    kind: PointKind
    conversation: int  # Which of the workspace's, from 1. 0 stands for none.
    step: int  # Which pass of the model, from 0. `NO_STEP` for a point between passes.
    occurrence: int  # How many points of this kind that pass has had before.
    traits: frozenset[Trait]
