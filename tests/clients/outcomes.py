"""How a run can end. A trial passes when the outcome that is seen equals the one expected."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Completed:
    """Every step was reached, `verify` is clean, and the agent printed the right answers."""

    def __str__(self) -> str:
        return "completes"


@dataclass(frozen=True)
class Refused:
    """The emulator answered with an error, as the real API would."""

    rule: str
    request: int  # Counted from 1.
    naming: str | None = None  # The prefix of the first tool id in the message.
    lost: tuple[str, ...] = ()  # Types of block that were issued and not sent back, sorted.
    status: int = 400

    def __str__(self) -> str:
        naming = f", naming a `{self.naming}` id" if self.naming else ""
        lost = f"; history lacks `{'`, `'.join(self.lost)}`" if self.lost else ""
        return f"{self.status} `{self.rule}` on request {self.request}{naming}{lost}"


@dataclass(frozen=True)
class Reported:
    """Every request got a 200, and `verify` found a problem."""

    kind: str
    requests: int

    def __str__(self) -> str:
        return f"`verify` reports `{self.kind}` after request {self.requests}"


@dataclass(frozen=True)
class Crashed:
    """Every request got a 200, and the agent exited with an error."""

    last_line: str
    requests: int

    def __str__(self) -> str:
        return f"crashes after request {self.requests}: `{self.last_line}`"


@dataclass(frozen=True)
class Broken:
    """Anything else. No trial expects it."""

    reason: str

    def __str__(self) -> str:
        return self.reason


Outcome = Completed | Refused | Reported | Crashed | Broken
