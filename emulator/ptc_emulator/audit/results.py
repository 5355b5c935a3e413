"""What an audit found, as plain data that every report is made from."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import StrEnum

from ptc_emulator.variations.table import AUDITED, PLAIN


class Status(StrEnum):
    """The worst comes first."""

    FAILED = "failed"
    WARNING = "warning"
    KNOWN = "known"
    PASSED = "passed"
    NOT_RUN = "not run"  # Left out by an option or the budget, or never reached.
    NEVER_EXERCISED = "never exercised"  # Of a variation that applies nowhere.


@dataclass(frozen=True)
class Result:
    """One variation at one point."""

    id: str
    variation: str
    status: Status
    where: str = ""
    test: str = ""
    seconds: float = 0
    # The rest is given only for a failure or a warning.
    agent_did: str = ""
    fix: str = ""
    repeat: str = ""
    timeline: str = ""
    output: str = ""

    @property
    def api_did(self) -> str:
        if self.variation == PLAIN:
            return "Nothing unusual: this is the plain run."
        return AUDITED[self.variation].what

    @property
    def evidence(self) -> str:
        return "" if self.variation == PLAIN else AUDITED[self.variation].evidence

    def is_among(self, ids: Collection[str]) -> bool:
        return self.id in ids or self.variation in ids


@dataclass(frozen=True)
class Cause:
    """Results that one fix would mend."""

    results: list[Result]

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def variations(self) -> list[str]:
        return list(dict.fromkeys(each.variation for each in self.results))


@dataclass(frozen=True)
class Report:
    subject: str
    results: list[Result]
    seconds: float = 0
    notes: list[str] = field(default_factory=list)
    stale: list[str] = field(default_factory=list)  # Known failures that no longer fail.

    @property
    def ok(self) -> bool:
        return not (self.stale or self.counts[Status.FAILED])

    @property
    def counts(self) -> Counter[Status]:
        return Counter(each.status for each in self.results)

    @property
    def causes(self) -> list[Cause]:
        groups: dict[tuple[Status, str], list[Result]] = {}
        for each in sorted(self.results, key=_severity):
            if each.fix:
                groups.setdefault((each.status, each.fix), []).append(each)
        return [Cause(results) for results in groups.values()]

    @property
    def by_variation(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {name: [] for name in (PLAIN, *AUDITED)}
        for each in self.results:
            groups[each.variation].append(each)
        return groups

    @property
    def statuses(self) -> dict[str, Status]:
        """The worst that each variation came to."""
        nowhere = Status.NEVER_EXERCISED
        return {
            name: min(results, key=_severity).status if results else nowhere
            for name, results in self.by_variation.items()
        }


def _severity(result: Result) -> int:
    return list(Status).index(result.status)
