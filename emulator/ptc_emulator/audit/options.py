"""What a user can ask of an audit, and the limits that follow for each run."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from ptc_emulator.audit.runs import Run
from ptc_emulator.audit.watchdog import Limits
from ptc_emulator.variations.table import AUDITED, PLAIN, Duty, Variation

MAX_RUNS = 100

_PLAIN_SILENCE = 60
_PLAIN_REQUESTS = 1000
_SHORTEST_SILENCE = 10
_RATE_LIMIT_WINDOW = 65  # An agent may rightly sleep this long before it tries again.
_SPARE_REQUESTS = 30
_CALLS_IN_A_PLAIN_RUN = 5  # At least, where a variation adds more.


@dataclass(frozen=True, kw_only=True)
class Options:
    jobs: int = 1
    only: Collection[str] = ()  # Ids of variations or of runs.
    skip: Collection[str] = ()
    known: Collection[str] = ()  # Accepted failures.
    fail_fast: bool = False
    max_runs: int = MAX_RUNS
    seed: int = 0
    timeout: float | None = None

    def plain_limits(self) -> Limits:
        return Limits(self.timeout or _PLAIN_SILENCE, _PLAIN_REQUESTS)

    def limits(self, variation: Variation, plain_runs: list[Run], *, patient: bool) -> Limits:
        """`patient` is for a run that is repeated, to be sure that it fails."""
        slowest = max(run.ending.seconds for run in plain_runs)
        pause = (
            _RATE_LIMIT_WINDOW if patient and variation.duty is Duty.RETRY else _SHORTEST_SILENCE
        )
        work = (3 + variation.extra_calls / _CALLS_IN_A_PLAIN_RUN) * slowest
        requests = 3 * plain_runs[0].requests + variation.extra_calls + _SPARE_REQUESTS
        return Limits(self.timeout or pause + work, requests)


def check_ids(ids: Iterable[str]) -> None:
    """Raises `ValueError` for an id that names no variation."""
    for name in (each.partition("@")[0] for each in ids):
        if name != PLAIN and name not in AUDITED:
            close = get_close_matches(name, AUDITED, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/variations.md lists them."
            raise ValueError(f"there is no variation '{name}'. {hint}")
