"""One audit: plain runs, then a run for each case, then a second look at each failure."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TypeVar

from ptc_emulator.audit.cases import Case, cases_for, within_budget
from ptc_emulator.audit.catalog import PLAIN, VARIATIONS, Duty
from ptc_emulator.audit.judging import Finding, Judge, judge_plain
from ptc_emulator.audit.results import Report, Result, Status
from ptc_emulator.audit.runs import Agent, Run
from ptc_emulator.audit.watchdog import Limits
from ptc_emulator.journal.lines import timeline

T = TypeVar("T")
U = TypeVar("U")
# Told how many runs there will be, it returns what to call as each one ends.
Progress = Callable[[int], Callable[[], None]]

MAX_RUNS = 100
_PLAIN_SILENCE = 60
_SHORTEST_SILENCE = 10
_RATE_LIMIT_WINDOW = 65  # An agent may rightly sleep this long before it tries again.
_PLAIN_REQUESTS = 1000
_SPARE_REQUESTS = 30
_KEPT_OUTPUT = 4000
_TIMELINE_LINES = 120


@dataclass(frozen=True, kw_only=True)
class Options:
    jobs: int = 1
    only: Collection[str] = ()  # Ids of variations or of runs.
    skip: Collection[str] = ()
    known: Collection[str] = ()  # These don't stop `fail_fast`.
    fail_fast: bool = False
    max_runs: int = MAX_RUNS
    seed: int = 0
    timeout: float | None = None


def check_ids(ids: Iterable[str]) -> None:
    """Raises `ValueError` for an id that names no variation."""
    for name in (each.partition("@")[0] for each in ids):
        if name != PLAIN and name not in VARIATIONS:
            close = get_close_matches(name, VARIATIONS, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else "docs/audit.md lists them."
            raise ValueError(f"there is no variation '{name}'. {hint}")


def plain_limits(options: Options) -> Limits:
    return Limits(options.timeout or _PLAIN_SILENCE, _PLAIN_REQUESTS)


class Audit:
    def __init__(
        self,
        agent: Agent,
        first: Run,
        options: Options,
        progress: Progress = lambda total: lambda: None,
    ) -> None:
        """`first` is a plain run that the caller has made."""
        self._agent = agent
        self._first = first
        self._plain_runs = [first]
        self._options = options
        self._jobs = options.jobs
        self._progress = progress
        self._notes = list(dict.fromkeys(each["message"] for each in first.entries("notice")))
        self._hung: set[str] = set()
        self._has_failed = False
        self._controls: dict[object, Run] = {}

    def run(self, subject: str) -> Report:
        began = time.monotonic() - self._first.ending.seconds
        cases = list(cases_for(self._first.points))
        results = {case: self._result(case, Status.NOT_RUN) for case in cases}
        plain, can_vary = self._judge_plain_runs()
        if can_vary:
            self._has_failed = self._stops_the_audit(plain)
            chosen = self._choose(cases)
            advance = self._progress(len(chosen))
            for case, result in zip(chosen, self._map(self._try, chosen), strict=True):
                results[case] = result
                advance()
            self._confirm(results)
        else:
            self._notes.append("Nothing was varied, since that needs a plain run that works.")
        return Report(subject, [plain, *results.values()], time.monotonic() - began, self._notes)

    # Plain runs

    def _judge_plain_runs(self) -> tuple[Result, bool]:
        """Their result, and whether they went far enough for variations to mean something."""
        first = self._first
        finding = None if self._agent.is_test else judge_plain(first)
        result = self._judged(Result(PLAIN, PLAIN, Status.PASSED), first, finding)
        # What is wrong in every run would be reported again and again, under other names.
        is_accepted = PLAIN in self._options.known and first.answers and not first.ending.status
        if finding and not is_accepted:
            return result, False
        again = list(self._map(self._run_plain, range(min(self._jobs, 2))))
        if self._jobs > 1 and not all(map(self._is_like_the_first, again)):
            self._notes.append("Two runs at once disturbed each other, so runs took turns.")
            self._jobs, again = 1, [self._run_plain()]
        if not self._is_like_the_first(again[0]):
            did = "It worked the first time, and not the second."
            fix = "Make each run independent of those before it, such as by clearing a cache."
            return self._judged(result, again[0], Finding(did, fix, not self._agent.is_test)), False
        self._plain_runs += again
        return result, True

    def _run_plain(self, _: object = None) -> Run:
        return self._agent.run(None, plain_limits(self._options))

    def _is_like_the_first(self, run: Run) -> bool:
        return bool(run.requests) and not (run.ending.status or run.ending.overrun)

    # Variations

    def _choose(self, cases: list[Case]) -> list[Case]:
        options = self._options

        def is_named(case: Case, names: Collection[str]) -> bool:
            return case.id in names or case.variation.id in names

        wanted = [
            case
            for case in cases
            if (not options.only or is_named(case, options.only))
            and not is_named(case, options.skip)
        ]
        found = {name for case in cases for name in (PLAIN, case.id, case.variation.id)}
        if not self._agent.is_test:
            self._notes += [
                f"{name} applies nowhere." for name in options.only if name not in found
            ]
        chosen = within_budget(wanted, options.max_runs, options.seed)
        if len(chosen) < len(wanted):
            self._notes.append(
                f"{len(chosen)} of {len(wanted)} possible runs were sampled, with seed "
                f"{options.seed}. A larger budget of runs covers the rest."
            )
        return chosen

    def _try(self, case: Case, *, patient: bool = False) -> Result:
        # A run that hangs is slow, and more of its kind would say nothing new.
        if not patient and (self._has_failed or case.variation.id in self._hung):
            return self._result(case, Status.NOT_RUN)
        run = self._agent.run(case.change(), self._limits(case, patient=patient))
        if not run.was_changed:
            return self._result(case, Status.NOT_RUN)
        if run.ending.overrun and run.ending.overrun.kind == "hang":
            self._hung.add(case.variation.id)
        judge = Judge(self._plain_runs, is_test=self._agent.is_test)
        finding = judge.judge(
            case.variation, run, case.point.conversation, lambda: self._control(case)
        )
        result = self._judged(self._result(case, Status.PASSED), run, finding)
        self._has_failed |= self._stops_the_audit(result)
        return result

    def _control(self, case: Case) -> Run:
        fault = case.variation.control
        key = case.point, fault
        if key not in self._controls:
            self._controls[key] = self._agent.run(case.change(fault), self._limits(case))
        return self._controls[key]

    def _limits(self, case: Case, *, patient: bool = False) -> Limits:
        slowest = max(run.ending.seconds for run in self._plain_runs)
        may_sleep = patient and case.variation.duty is Duty.RETRY
        extra = case.variation.extra_calls
        silence = (_RATE_LIMIT_WINDOW if may_sleep else _SHORTEST_SILENCE) + (
            3 + extra / 5
        ) * slowest
        requests = 3 * self._first.requests + extra + _SPARE_REQUESTS
        return Limits(self._options.timeout or silence, requests)

    def _stops_the_audit(self, result: Result) -> bool:
        is_new = result.status is Status.FAILED and not any(
            map(result.is_named, self._options.known)
        )
        return is_new and self._options.fail_fast

    def _confirm(self, results: dict[Case, Result]) -> None:
        """Repeat a failure of each cause with nothing else running, after another plain run."""
        failures = [case for case, result in results.items() if result.status is Status.FAILED]
        if failures and not self._agent.is_test:
            self._plain_runs.append(self._run_plain())
            self._controls.clear()
        confirmed = set[str]()
        for case in failures:
            once = results[case]
            if once.fix in confirmed:
                continue
            again = self._try(case, patient=True)
            if again.status is Status.FAILED:
                results[case] = again
                confirmed.add(again.fix)
            elif case.variation.id in self._hung:  # It was only slow.
                results[case] = again
            else:
                did = f"{once.agent_did} That did not happen again when the run was repeated."
                results[case] = replace(once, status=Status.WARNING, agent_did=did)

    # Results

    def _result(self, case: Case, status: Status) -> Result:
        return Result(case.id, case.variation.id, status, case.where)

    def _judged(self, result: Result, run: Run, finding: Finding | None) -> Result:
        result = replace(result, seconds=run.ending.seconds)
        if finding is None:
            return result
        return replace(
            result,
            status=Status.FAILED if finding.fails else Status.WARNING,
            agent_did=finding.agent_did,
            fix=finding.fix,
            repeat=self._agent.command_for(result.id),
            timeline=timeline(run.journal, _TIMELINE_LINES),
            output=run.ending.output[-_KEPT_OUTPUT:],
        )

    def _map(self, work: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
        if self._jobs == 1:  # A test has to run in the main thread.
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(self._jobs)
        try:
            yield from pool.map(work, items)
        finally:  # After Ctrl-C, the agent's owner ends the runs that are under way.
            pool.shutdown(wait=False, cancel_futures=True)
