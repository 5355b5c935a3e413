"""What is audited and what is expected, read from `clients.toml` and `bugs.toml`."""

import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.clients.audits import Audit, Json
from tests.clients.environments import Environment, environment

MAX_RUNS = 45  # Enough for a run of every variation, and some at other places.


@dataclass(frozen=True)
class Finding:
    """A bug of a current release, confirmed in its source."""

    agents: list[str]
    variations: list[str]
    sign: str  # A pattern in the audit's account of what the agent did.
    cause: str
    source: str  # An installed file,
    near: str  # and some text in it, where the bug is.

    def explains(self, run: Json) -> bool:
        return run["variation"] in self.variations and bool(re.search(self.sign, run["agent_did"]))

    def line_in(self, installed: Environment) -> int | None:
        before, found, _ = installed.source(self.source).read_text("utf-8").partition(self.near)
        return before.count("\n") + 1 if found else None


@dataclass(frozen=True)
class Client:
    name: str
    environment: Environment
    agents: dict[str, str]  # Each with a few words on how it uses the client.
    findings: list[Finding]
    in_ci: list[str]

    def findings_for(self, agent: str) -> list[Finding]:
        return [each for each in self.findings if agent in each.agents]

    @property
    def audits(self) -> list[Audit]:
        return [
            Audit(
                self.environment,
                agent,
                (f"--max-runs={MAX_RUNS}",),
                plain_fails=any("plain" in each.variations for each in self.findings_for(agent)),
            )
            for agent in self.agents
        ]

    def is_in_ci(self, audit: Audit) -> bool:
        return audit.agent in self.in_ci

    def surprises(self, audit: Audit) -> Iterator[str]:
        findings, failures = self.findings_for(audit.agent), audit.failures
        for run in failures:
            if not any(each.explains(run) for each in findings):
                yield f"no finding explains {run['id']}: {run['agent_did']}"
        for finding in findings:
            if not any(map(finding.explains, failures)):
                yield f"no run fails because of this: {finding.cause}"
            if not finding.line_in(self.environment):
                yield f"{finding.source} does not contain {finding.near!r}"


@dataclass(frozen=True)
class Bug:
    """A bug that users met on the real API. One agent runs on every version."""

    summary: str
    agent: str
    run: str
    sign: str
    broken: Environment
    fixed: Environment | None = None
    in_ci: bool = False

    @property
    def audits(self) -> list[Audit]:
        versions = filter(None, [self.broken, self.fixed])
        return [Audit(each, self.agent, (f"--only={self.run}",)) for each in versions]

    def is_in_ci(self, audit: Audit) -> bool:
        return self.in_ci

    def surprises(self, audit: Audit) -> Iterator[str]:
        statuses = {run["id"]: run["status"] for run in audit.report["runs"]}
        accounts = {run["id"]: run["agent_did"] for run in audit.failures}
        if audit.environment is self.fixed:
            if statuses.get(self.run) != "passed":
                yield f"{self.run} should pass. The failures: {accounts}"
        elif not re.search(self.sign, accounts.get(self.run, "")):
            yield f"{self.run} should fail with {self.sign!r}. The failures: {accounts}"


def _rows(name: str) -> list[Json]:
    return tomllib.loads(Path(__file__).with_name(f"{name}s.toml").read_text("utf-8"))[name]


CLIENTS = [
    Client(
        row["name"],
        environment(row["pins"]),
        row["agents"],
        [Finding(**each) for each in row.get("finding", [])],
        row.get("in_ci", []),
    )
    for row in _rows("client")
]
BUGS = [
    Bug(**row | {key: environment(row[key]) for key in ("broken", "fixed") if key in row})
    for row in _rows("bug")
]
