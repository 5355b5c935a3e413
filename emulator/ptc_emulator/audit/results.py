"""What an audit found, as plain data that every report is made from."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum

from ptc_emulator.variations.table import AUDITED, PLAIN, Variation
from ptc_emulator.wire.blocks import Json


class Status(StrEnum):
    """The worst comes first."""

    FAILED = "failed"
    WARNING = "warning"
    KNOWN = "known"
    NOT_JUDGED = "not judged"  # The run happened, and nothing could tell right from wrong.
    PASSED = "passed"
    NOT_RUN = "not run"  # Left out by an option or the budget, or never reached.
    NEVER_EXERCISED = "never exercised"  # Of a variation that applies nowhere.


@dataclass(frozen=True)
class Result:
    """One variation at one place, or several that fail only together, joined by `+`."""

    id: str
    variation: str
    status: Status
    where: str = ""
    test: str = ""
    seconds: float = 0
    agent_did: str = ""  # Or why it could not be judged.
    # The rest is given only for a failure or a warning.
    fix: str = ""
    repeat: str = ""
    timeline: str = ""
    output: str = ""
    trace: Json | None = field(default=None, compare=False)

    @property
    def api_did(self) -> str:
        usual = "Nothing unusual: this is the plain run."
        return " ".join(each.what for each in self._variations) or usual

    @property
    def evidence(self) -> str:
        return " ".join(each.evidence for each in self._variations)

    @property
    def regression(self) -> str:
        """The line that makes a test meet what this run met."""
        if not self._variations or any(each.turns for each in self._variations):
            return ""
        return "; ".join(f'ptc.fault("{each}")' for each in self.id.split("+"))

    def is_among(self, ids: Collection[str]) -> bool:
        return self.id in ids or self.variation in ids

    @property
    def _variations(self) -> list[Variation]:
        return [AUDITED[name] for name in self.variation.split("+") if name != PLAIN]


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
    never_called: list[str] = field(default_factory=list)  # The agent's tools.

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
            groups.setdefault(each.variation, []).append(each)
        return groups

    @property
    def statuses(self) -> dict[str, Status]:
        """The worst that each variation came to."""
        nowhere = Status.NEVER_EXERCISED
        return {
            name: min(results, key=_severity).status if results else nowhere
            for name, results in self.by_variation.items()
        }

    def having(self, status: Status) -> list[str]:
        return [name for name, worst in self.statuses.items() if worst is status]


def check_ids(ids: Iterable[str]) -> None:
    """Raises `ValueError` for an id that names no variation."""
    for name in (part.partition("@")[0] for each in ids for part in each.split("+")):
        if name != PLAIN and name not in AUDITED:
            close = get_close_matches(name, AUDITED, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/variations.md lists them."
            raise ValueError(f"there is no variation '{name}'. {hint}")


def why_nothing_is_chosen(only: Collection[str], results: Collection[Result]) -> str | None:
    """A complaint if `only` names a run that does not exist, or nothing that does."""
    ids = {name for each in results for name in (each.id, each.variation)}
    absent = [part for each in only for part in each.split("+") if part not in ids]
    runs = [name for name in absent if "@" in name]
    if not (runs or (only and all(each in absent for each in only))):
        return None
    name = (runs or absent)[0]
    places = sorted({each.id for each in results if each.variation == name.partition("@")[0]})
    instead = f"There is {', '.join(places)}." if places else "That variation applies nowhere."
    return f"there is no run {name} for this agent. {instead}"


def _severity(result: Result) -> int:
    return list(Status).index(result.status)
