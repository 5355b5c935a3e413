"""Rules by id, and the judge that turns broken ones into an answer."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

from ptc_emulator.wire.errors import ApiError


@dataclass(frozen=True)
class Rule:
    id: str
    message: str
    evidence: str
    hint: str
    wording: Literal["real", "partly ours", "ours"] = "real"
    status: int = 400
    code: str | None = None


RULES = {
    rule_id: Rule(rule_id, **fields)
    for rule_id, fields in tomllib.loads(
        files("ptc_emulator.rules").joinpath("catalog.toml").read_text("utf-8")
    ).items()
}

# Past these there is nothing left to run, so `--allow` can't turn them off.
ESSENTIAL_RULES = frozenset(
    {
        "body-too-large",
        "json-invalid",
        "field-required",
        "field-invalid",
        "role-unknown",
        "thread-not-found",
        "thread-already-continued",
    }
)


class Violation:
    """A broken rule. Unlike an exception it holds no traceback, so it can be cached."""

    def __init__(self, rule_id: str, /, **values: object) -> None:
        self.rule = RULES[rule_id]
        self.message = self.rule.message.format(**values)
        if self.rule.wording == "ours":
            self.message += " (ptc-emulator's wording)"


class RuleError(ApiError):
    """What the real API says to a request that breaks a rule."""

    def __init__(self, violation: Violation) -> None:
        self.rule = violation.rule
        details = {"error_code": self.rule.code} if self.rule.code else None
        super().__init__(self.rule.status, violation.message, details=details)


@dataclass(frozen=True)
class RuleSet:
    allowed: frozenset[str] = frozenset()

    def enforce(self, violations: Iterable[Violation]) -> None:
        """Refuse for the first breach that is not allowed: the real API reports only one."""
        for violation in violations:
            if violation.rule.id not in self.allowed:
                raise RuleError(violation)

    def refuse(self, rule_id: str, /, **values: object) -> None:
        self.enforce([Violation(rule_id, **values)])
