"""What can be said against a single run, and how it is worded."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ptc_emulator.audit.runs import Ending, Run
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem

_SAMPLE = re.compile(r"example-\d+")
_NAMES_AN_ERROR = re.compile(r"[\w.]*(Error|Exception)\b[^:]{0,40}:")


@dataclass(frozen=True)
class Finding:
    agent_did: str
    fix: str
    fails: bool = True


def refusals(run: Run, usual: set[tuple[str, str | None]]) -> Iterator[Finding]:
    """The requests that broke a rule, apart from problems that the plain runs have too."""
    refused = {
        problem.rule
        for problem in run.problems
        if problem.kind == "refused_request" and identity(problem) not in usual
    }
    for error in run.entries("error"):
        if error["rule"] and error["rule"] in refused:
            did = f"Its request was refused with {error['status']} [{error['rule']}]"
            yield Finding(f"{did}: {error['message'][:300]}", error["hint"])


def mispaired(run: Run) -> Iterator[str]:
    """Calls whose results quote each other's made-up input."""
    quoting = [
        (name, arguments, result, own, other)
        for (name, arguments), results in run.results.items()
        for result in sorted(results)
        if len(own := set(_SAMPLE.findall(arguments))) == 1
        and len(other := set(_SAMPLE.findall(result))) == 1
        and own != other
    ]
    misplaced = [other for *_, other in quoting]
    for name, arguments, result, own, _ in quoting:
        if own in misplaced:
            yield f"It answered {name}({arguments}) with another call's result, {excerpt(result)}."


def in_brief(problem: Problem, ending: Ending) -> str:
    if problem.kind == "unresumed_pause":
        return f"It never resumed the turn, and exited with 0. Its output {how_it_ends(ending)}."
    return problem.message.partition(". ")[0].removesuffix(".") + "."


def identity(problem: Problem) -> tuple[str, str | None]:
    return problem.kind, problem.rule


def how_it_exited(ending: Ending) -> str:
    last_words = last_line(ending.stderr) or last_line(ending.stdout)
    return f"It exited with {ending.status}" + (f": {last_words}" if last_words else ".")


def last_line(output: str) -> str:
    """The line that names an error, if one does: Node.js prints the stack after it."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if _NAMES_AN_ERROR.match(line)]
    return (errors or lines or [""])[-1][:300]


def how_it_ends(ending: Ending) -> str:
    """The rest of a sentence about the output."""
    text = ending.stdout.strip() or ending.stderr.strip()
    return f"ends with {excerpt(text.splitlines()[-1][-100:])}" if text else "is empty"
