"""A container's states, and every move between them.

- Running code never expires: RUNNING has no deadline.
- Suspended code is never dropped to make room; it is kept until its deadline.
- LATE holds a sandbox only until its cell ends. DROPPED and GONE hold none.
- Anything can be lost, and GONE is final.
"""

from enum import StrEnum, auto


class State(StrEnum):
    IDLE = auto()
    RUNNING = auto()
    SUSPENDED = auto()
    TIMED_OUT = auto()  # Its calls timed out, and the cell's outcome waits for the late request.
    LATE = auto()  # Likewise, but the container has expired too.
    DROPPED = auto()  # Given up to make room. Remembered, so that using it says why.
    GONE = auto()


class Change(StrEnum):
    RUN = auto()
    SUSPEND = auto()
    FINISH = auto()
    TIME_OUT = auto()
    DEADLINE = auto()
    DROP = auto()
    COLLECT = auto()
    LOSE = auto()


TRANSITIONS = {
    State.IDLE: {
        Change.RUN: State.RUNNING,
        Change.DEADLINE: State.GONE,
        Change.DROP: State.DROPPED,
    },
    State.RUNNING: {Change.SUSPEND: State.SUSPENDED, Change.FINISH: State.IDLE},
    State.SUSPENDED: {Change.RUN: State.RUNNING, Change.TIME_OUT: State.TIMED_OUT},
    State.TIMED_OUT: {
        Change.COLLECT: State.IDLE,
        Change.RUN: State.RUNNING,
        Change.DEADLINE: State.LATE,
    },
    State.LATE: {Change.COLLECT: State.GONE},
    State.DROPPED: {Change.DEADLINE: State.GONE},
    State.GONE: {},
}


def after(state: State, change: Change) -> State:
    """Raises `KeyError` for a move that must not happen."""
    return State.GONE if change is Change.LOSE else TRANSITIONS[state][change]
