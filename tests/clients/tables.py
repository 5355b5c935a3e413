"""The results as Markdown. A cell says what was seen, whatever was expected."""

from collections.abc import Iterable, Mapping, Sequence

from tests.clients.matrix import Bug, Client
from tests.clients.trial import Result, Trial

Results = Mapping[Trial, Result]


def client_table(clients: Iterable[Client], results: Results) -> str:
    rows = []
    for client in clients:
        cells = [_seen(trial, results) for trial in client.trials]
        rows.append([f"`{client.environment}`", client.interface, *cells])
    return _table(["client", "interface", "not streamed", "streamed"], rows)


def bug_table(bugs: Iterable[Bug], results: Results) -> str:
    rows = []
    for bug in bugs:
        *faulty, fixed = bug.trials
        failures = "<br>".join(_version_and_seen(trial, results) for trial in faulty)
        fix = _version_and_seen(fixed, results) if fixed else "none known"
        rows.append([bug.summary, failures, fix])
    return _table(["bug", "faulty version", "fixed version"], rows)


def _seen(trial: Trial, results: Results) -> str:
    outcome = results[trial].outcome
    return str(outcome) if outcome == trial.expected else f"**UNEXPECTED: {outcome}**"


def _version_and_seen(trial: Trial, results: Results) -> str:
    return f"`{trial.environment}`: {_seen(trial, results)}"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
