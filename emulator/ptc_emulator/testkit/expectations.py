"""Which of a verdict's problems count, given those that a test says are its point."""

from collections.abc import Collection
from typing import get_args

from ptc_emulator.journal.records import Problem, ProblemKind, Verdict

_STOP_A_CONVERSATION = {
    "refused_request",
    "unanswered_call",
    "unresumed_pause",
    "missing_blocks",
    "script_miss",
}


def checked_expectation(expectation: str) -> str:
    """Raises `ValueError` unless it is `KIND`, or `KIND:NAME` with a tool's name or a rule's id."""
    kind, known = expectation.partition(":")[0], get_args(ProblemKind)
    if kind not in known:
        raise ValueError(f"{kind!r} is no kind of problem. Use {', '.join(known)}.")
    return expectation


def unexpected(verdict: Verdict, expected: Collection[str]) -> list[Problem]:
    """The problems that no expectation excuses."""
    excused = [each for each in verdict.problems if _spellings(each).intersection(expected)]
    # Whatever stopped the conversation early also left steps over.
    was_stopped = any(each.kind in _STOP_A_CONVERSATION for each in excused)
    return [
        each
        for each in verdict.problems
        if each not in excused and not (was_stopped and each.kind == "unreached_steps")
    ]


def complaints(verdict: Verdict, expected: Collection[str]) -> list[str]:
    """Why a test fails: each problem that it did not expect, and each that it did in vain."""
    unmet = set(expected).difference(*map(_spellings, verdict.problems))
    return [
        *map(str, unexpected(verdict, expected)),
        *(f"{each} was expected, and did not happen." for each in sorted(unmet)),
    ]


def _spellings(problem: Problem) -> set[str]:
    return {
        problem.kind,
        *(f"{problem.kind}:{name}" for name in (problem.tool, problem.rule) if name),
    }
