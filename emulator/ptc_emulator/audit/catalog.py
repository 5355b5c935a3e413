"""The variations: what the API does in each, what an agent owes in return, and how we know."""

import tomllib
from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files

from ptc_emulator.variations.faults import AnyFaultType


class Duty(StrEnum):
    SAME = "same"  # The outcome stays the same.
    RETRY = "retry"  # Likewise, but giving up loudly is only a warning.
    NOTICE = "notice"  # It does something that a person could tell from success.
    SURVIVE = "survive"  # Claude is told, so the agent need only stay within the rules.


@dataclass(frozen=True)
class Variation:
    id: str
    what: str
    duty: Duty
    fix: str  # Variations that share one have one cause.
    evidence: str
    fault: AnyFaultType
    control: AnyFaultType | None = None  # The fault with which the same text ends normally.
    throughout: bool = False  # One run changes every point, in place of a run for each.
    lasts: bool = False  # From its point to the end of the run.
    twice: bool = False  # At its point, and again in the next pass.
    extra_calls: int = 0  # They earn the agent more time and requests.
    splits_text: bool = False  # An agent may print each delta apart from the others.
    joins_text: bool = False  # An agent that loses deltas prints more than usual.
    only_warns: bool = False  # It is merely inferred, or out of most agents' reach.


def _load() -> dict[str, Variation]:
    table = tomllib.loads(files(__package__).joinpath("catalog.toml").read_text("utf-8"))
    fixes = table.pop("fixes")
    return {
        name: Variation(name, **row | {"duty": Duty(row["duty"]), "fix": fixes[row["fix"]]})
        for name, row in table.items()
    }


VARIATIONS = _load()
PLAIN = "plain"  # The id of the run in which nothing is varied.


def by_section() -> dict[str, list[Variation]]:
    sections = {
        "The outcome must stay the same": (Duty.SAME, Duty.RETRY),
        "The agent must notice": (Duty.NOTICE, Duty.SURVIVE),
    }
    return {
        title: [each for each in VARIATIONS.values() if each.duty in duties]
        for title, duties in sections.items()
    }
