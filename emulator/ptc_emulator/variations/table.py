"""The one table of variations, for the audit, for queued faults and for a script's steps.

To add a variation, write its row in `table.toml`. If no effect in `loop/effects.py` does what it
needs, write one there too.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from ptc_emulator.variations.points import CHANCES, Point, PointKind, Trait

PLAIN = "plain"  # The id of the audit's run in which nothing is varied.

_EVERY_TIME = 1_000_000
_LONGEST_OUTAGE = 20  # In attempts, so that an agent that never gives up gets through in the end.


class Duty(StrEnum):
    """What an agent owes its user when the API answers in this way."""

    SAME = "same"  # The outcome stays the same.
    RETRY = "retry"  # Likewise, but giving up loudly is only a warning.
    NOTICE = "notice"  # It does something that a person could tell from success.
    SURVIVE = "survive"  # It need only stay within the rules.
    LIMIT = "limit"  # It ends the turn itself.
    RECOVER = "recover"  # The user's next turn works.


@dataclass(frozen=True, eq=False)
class Variation:
    """One way in which the real API may answer."""

    id: str
    what: str
    alias: str | None = None  # Another name for it as a fault, under which it fires once.

    # Where it applies, and what it does there.
    at: PointKind | None = None  # None if the audit brings it about by the messages that it sends.
    needs: frozenset[Trait] = frozenset()
    effect: str = ""  # A function in `loop/effects.py`. None is named at a point with one effect.
    status: int | None = None  # With `message` and `details`, the error that it is.
    message: str = ""
    details: dict[str, Any] | None = None
    stop_reason: str | None = None  # Of the pass that it ends.
    options: Sequence[str] = ()  # The fields of `Fault` that it reads.

    # How often it fires, if more than once.
    throughout: bool = False  # At every point, so the audit makes one run for it.
    lasts: bool = False  # From its point on.
    twice: bool = False  # At its point, and again in the next pass.
    outlasts_retries: bool = False  # At a request, and at each retry of that request.

    # For the verdict.
    must_recover: bool = False  # Otherwise an agent may give up after it.
    loses_state: bool = False  # Later code may miss variables or files through no fault of its own.

    # For the audit, which tries each variation that has a duty.
    duty: Duty | None = None
    fix: str = ""  # Variations that share one have one cause.
    evidence: str = ""
    has_control: bool = False  # It is compared with a run in which the same text ends normally.
    adds_calls: bool = False  # A test may count its tools' calls, so it can't always judge this.
    extra_calls: int = 0  # How many, if they earn the agent more time and requests.
    splits_text: bool = False  # An agent may print each delta apart from the others.
    joins_text: bool = False  # An agent that loses deltas prints more than usual.
    only_warns: bool = False  # It is merely inferred, or out of most agents' reach.
    chat_only: bool = False  # The audit must be the one that sends the user's messages.
    turns: Sequence[int] = ()  # The passes with a call in each turn of its chat.

    @property
    def times(self) -> int:
        if self.throughout or self.lasts:
            return _EVERY_TIME
        return _LONGEST_OUTAGE if self.outlasts_retries else 1 + self.twice

    @property
    def chance(self) -> str:
        """What must happen for it to apply, in words."""
        return next(CHANCES[each] for each in (*self.needs, self.at) if each in CHANCES)

    def applies_at(self, point: Point) -> bool:
        return self.at is point.kind and self.needs <= point.traits

    def places(self, points: Sequence[Point]) -> list[tuple[int, Point]]:
        """Where it is worth trying, among a run's points. Each has its N, as in `id@N`."""
        places = list(enumerate(filter(self.applies_at, points), 1))
        if self.twice:
            passes = {(at.turn, at.conversation, at.step) for _, at in places}
            return [
                (n, at) for n, at in places if (at.turn, at.conversation, at.step + 1) in passes
            ]
        if self.at is PointKind.TURN_ENDS:
            requests = [each for each in points if each.kind is PointKind.REQUEST_ACCEPTED]
            return [(n, at) for n, at in places if any(_follows(each, at) for each in requests)]
        return places


def _follows(request: Point, earlier: Point) -> bool:
    is_same_chat = (request.turn, request.conversation) == (earlier.turn, earlier.conversation)
    return request.turn > earlier.turn or (is_same_chat and request.occurrence > earlier.occurrence)


def _variation(name: str, row: dict[str, Any]) -> Variation:
    duty = Duty(row["duty"]) if "duty" in row else None
    typed = {
        "at": PointKind(row["at"]) if "at" in row else None,
        "needs": frozenset(map(Trait, row.get("needs", ()))),
        "duty": duty,
        "fix": FIXES[row["fix"]] if duty else "",
        "must_recover": row.get("must_recover", duty is Duty.SAME and "status" not in row),
    }
    return Variation(name, **row | typed)


# Not through `importlib.resources`, which the import hook of pytest 6 breaks.
_ROWS = tomllib.loads(Path(__file__).with_name("table.toml").read_text("utf-8"))
FIXES: dict[str, str] = _ROWS.pop("fixes")
VARIATIONS = {name: _variation(name, row) for name, row in _ROWS.items()}
AUDITED = {name: each for name, each in VARIATIONS.items() if each.duty}
ALIASES = {each.alias: each for each in VARIATIONS.values() if each.alias}


def variation_named(name: str) -> Variation:
    """The variation that a fault of this name asks for."""
    return ALIASES.get(name) or VARIATIONS[name]


def by_section() -> dict[str, list[Variation]]:
    """The audit's variations, under the headings of its report."""
    sections = {
        "The outcome must stay the same": (Duty.SAME, Duty.RETRY),
        "The agent must notice": (Duty.NOTICE, Duty.SURVIVE, Duty.LIMIT),
        "The user must be able to go on": (Duty.RECOVER,),
    }
    return {
        title: [each for each in AUDITED.values() if each.duty in duties]
        for title, duties in sections.items()
    }
