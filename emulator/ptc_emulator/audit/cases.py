"""Which runs an audit makes: each variation at each point of the plain run where it applies."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, zip_longest

from ptc_emulator.audit.runs import Change
from ptc_emulator.variations.points import NO_STEP, Point
from ptc_emulator.variations.table import AUDITED, Variation


@dataclass(frozen=True, eq=False)
class Case:
    variation: Variation
    point: Point
    number: int  # Among the points where the variation applies, from 1.

    @property
    def id(self) -> str:
        return self.variation.id + ("" if self.variation.throughout else f"@{self.number}")

    @property
    def where(self) -> str:
        point = self.point
        if self.variation.throughout:
            return "throughout"
        is_request = point.step == NO_STEP
        place = f"request {point.occurrence + 1}" if is_request else f"pass {point.step + 1}"
        return f"conversation {point.conversation}, {place}"

    def change(self, *, control: bool = False) -> Change:
        return Change(self.variation.id, control, self.point)


def cases_for(points: list[Point]) -> Iterator[Case]:
    for variation in AUDITED.values():
        places = [] if variation.chat_only else variation.places(points)
        cases = [Case(variation, point, number) for number, point in places]
        # The last comes first: it is nearest the answer, so it makes the clearest example.
        yield from cases[:1] if variation.throughout else reversed(cases)


def within_budget(cases: list[Case], budget: int, seed: int) -> list[Case]:
    """Every variation's first case, then the others in turn, by chance, while the budget lasts."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.variation.id, []).append(case)
    chance = random.Random(seed)
    rounds = zip_longest(
        *([first, *chance.sample(rest, len(rest))] for first, *rest in groups.values())
    )
    return list(filter(None, chain(*rounds)))[:budget]
