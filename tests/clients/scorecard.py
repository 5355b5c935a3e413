"""Makes docs/clients.md from the kept reports and `scorecard.md`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from string import Template

from tests.clients.audits import Audit
from tests.clients.matrix import BUGS, CLIENTS, MAX_RUNS, Bug, Client

PAGE = Path(__file__).parents[2] / "docs/clients.md"
TEMPLATE = Path(__file__).with_name("scorecard.md")


def scorecard() -> str:
    audits = [audit for client in CLIENTS for audit in client.audits]
    return Template(TEMPLATE.read_text("utf-8")).substitute(
        day=max(audit.day for audit in audits),
        clients=len(CLIENTS),
        found=sum(len(client.findings) for client in CLIENTS),
        affected=sum(bool(client.findings) for client in CLIENTS),
        runs=sum(run["status"] != "not run" for audit in audits for run in audit.report["runs"]),
        max_runs=MAX_RUNS,
        bugs=len(BUGS),
        fixes=sum(bool(bug.fixed) for bug in BUGS),
        scores=_table(
            ["Client", "Agent", "Variations passed", "Failed", "Warnings"],
            (row for client in CLIENTS for row in _scores(client)),
        ),
        findings=_table(
            ["Client", "Bug", "Where"],
            (row for client in CLIENTS for row in _findings(client)),
        ),
        reported=_table(["Bug", "Run", "Fails on", "Passes on"], map(_reported, BUGS)),
    )


def _scores(client: Client) -> Iterator[list[str]]:
    name = f"{client.name} `{client.environment.version}`"
    for audit in client.audits:
        passed = _variations(audit, "passed")
        failing = {run["variation"] for run in audit.failures}
        failed = [name for name in audit.report["variations"] if name in failing]
        warned = [name for name in _variations(audit, "warning") if name not in failing]
        tried = len({*passed, *warned, *failed, *_variations(audit, "not judged")} - {"plain"})
        score = f"{len(set(passed) - {'plain'})} of {tried}" if tried else "none tried"
        yield [name, client.agents[audit.agent], score, _codes(failed), _codes(warned)]
        name = ""


def _variations(audit: Audit, status: str) -> list[str]:
    return [name for name, worst in audit.report["variations"].items() if worst == status]


def _findings(client: Client) -> Iterator[list[str]]:
    for finding in client.findings:
        place = f"`{finding.source}:{finding.line_in(client.environment)}`"
        yield [client.name, " ".join(finding.cause.split()), place]


def _reported(bug: Bug) -> list[str]:
    fixed = f"`{bug.fixed.version}`" if bug.fixed else "No release yet"
    return [bug.summary, f"`{bug.run}`", f"`{bug.broken}`", fixed]


def _codes(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
