"""A container's states, and every move between them.

- Running code never expires: RUNNING has no deadline.
- Suspended code is never dropped to make room; it is kept until its deadline.
- Only IDLE, RUNNING and SUSPENDED hold a sandbox for long. LATE holds one until its cell ends.
- Anything can be lost, and GONE is final.
"""

from enum import StrEnum


class State(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    SUSPENDED = "suspended"
    LATE = "late"  # Its calls timed out, and the cell's outcome waits for the late request.
    DROPPED = "dropped"  # Given up to make room. Remembered, so that using it says why.
    GONE = "gone"


class Event(StrEnum):
    RUN = "run"
    SUSPEND = "suspend"
    FINISH = "finish"
    DEADLINE = "deadline"
    DROP = "drop"
    COLLECT = "collect"
    LOSE = "lose"


TRANSITIONS = {
    State.IDLE: {Event.RUN: State.RUNNING, Event.DEADLINE: State.GONE, Event.DROP: State.DROPPED},
    State.RUNNING: {Event.SUSPEND: State.SUSPENDED, Event.FINISH: State.IDLE},
    State.SUSPENDED: {Event.RUN: State.RUNNING, Event.DEADLINE: State.LATE},
    State.LATE: {Event.COLLECT: State.GONE},
    State.DROPPED: {Event.DEADLINE: State.GONE},
    State.GONE: {},
}


def after(state: State, event: Event) -> State:
    """Raises `KeyError` for a move that must not happen."""
    return State.GONE if event is Event.LOSE else TRANSITIONS[state][event]
