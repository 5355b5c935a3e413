"""One audit: plain runs, then a run for each case, then a second look at each failure."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ptc_emulator.audit.cases import Case, cases_for, within_budget
from ptc_emulator.audit.findings import Finding
from ptc_emulator.audit.judging import Judge
from ptc_emulator.audit.known import accept_known
from ptc_emulator.audit.options import Options
from ptc_emulator.audit.plain import judge_plain
from ptc_emulator.audit.results import Report, Result, Status
from ptc_emulator.audit.runs import Agent, Change, Run
from ptc_emulator.journal.lines import timeline
from ptc_emulator.variations.table import PLAIN

T = TypeVar("T")
# Told how many runs there will be, it returns what to call as each one ends.
Progress = Callable[[int], Callable[[], None]]

_KEPT_OUTPUT = 4000
_TIMELINE_LINES = 120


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
        self._options = options
        self._progress = progress
        self._jobs = options.jobs
        self._plain_runs = [first]
        self._judge = Judge([first], is_test=agent.is_test)
        self._notes = list(dict.fromkeys(each["message"] for each in first.entries("notice")))
        self._results = {
            case: Result(case.id, case.variation.id, Status.NOT_RUN, case.where)
            for case in cases_for(first.points)
        }
        self._unconfirmed: dict[Case, Run] = {}
        self._controls: dict[Change, Run] = {}
        self._slow: set[str] = set()  # Variations under which the agent ran out of time.
        self._is_stopped = False

    def run(self, subject: str) -> Report:
        began = time.monotonic() - self._plain_runs[0].ending.seconds
        plain, can_vary = self._check_plain_runs()
        if can_vary:
            self._vary(self._choose())
        else:
            self._notes.append("Nothing was varied, since that needs a plain run that works.")
        results = [plain, *self._results.values()]
        report = Report(subject, results, time.monotonic() - began, self._notes)
        return accept_known(report, self._options)

    # Plain runs

    def _check_plain_runs(self) -> tuple[Result, bool]:
        """Their result, and whether they went far enough for variations to mean something."""
        first = self._plain_runs[0]
        finding = None if self._agent.is_test else judge_plain(first)
        result = self._with_finding(Result(PLAIN, PLAIN, Status.PASSED), first, finding)
        # What is wrong in every run would be reported again and again, under other names.
        is_accepted = PLAIN in self._options.known and first.answers and _works(first)
        if finding and not is_accepted:
            return result, False
        again = list(self._in_parallel([self._run_plain] * min(self._jobs, 2)))
        if self._jobs > 1 and not all(map(_works, again)):
            self._notes.append("Two runs at once disturbed each other, so runs took turns.")
            self._jobs, again = 1, [self._run_plain()]
        if not _works(again[0]):
            did = "It worked the first time, and not the second."
            fix = "Make each run independent of those before it, such as by clearing a cache."
            finding = Finding(did, fix, fails=not self._agent.is_test)
            return self._with_finding(result, again[0], finding), False
        self._learn_from(again)
        return result, True

    def _run_plain(self) -> Run:
        return self._agent.run(None, self._options.plain_limits())

    def _learn_from(self, plain_runs: list[Run]) -> None:
        self._plain_runs = [*self._plain_runs, *plain_runs]
        self._judge = Judge(self._plain_runs, is_test=self._agent.is_test)

    # Variations

    def _choose(self) -> list[Case]:
        options, results = self._options, self._results
        wanted = [
            case
            for case, result in results.items()
            if (not options.only or result.is_among(options.only))
            and not result.is_among(options.skip)
        ]
        for name in () if self._agent.is_test else options.only:
            if name != PLAIN and not any(each.is_among([name]) for each in results.values()):
                self._notes.append(f"{name} was never exercised: it applies nowhere.")
        chosen = within_budget(wanted, options.max_runs, options.seed)
        if len(chosen) < len(wanted):
            self._notes.append(
                f"{len(chosen)} of {len(wanted)} possible runs were sampled, with seed "
                f"{options.seed}. A larger budget of runs covers the rest."
            )
        return chosen

    def _vary(self, cases: list[Case]) -> None:
        advance = self._progress(len(cases))
        while cases:
            self._is_stopped = False
            tried = list(self._in_parallel([partial(self._try, case, advance) for case in cases]))
            self._confirm()
            # A failure that has not held up is no reason to stop.
            is_over = any(map(self._stops_the_audit, self._results.values()))
            cases = [case for case, done in zip(cases, tried, strict=True) if not (done or is_over)]

    def _try(self, case: Case, advance: Callable[[], None]) -> bool:
        """False if the audit was stopped before this case."""
        if self._is_stopped:
            return False
        if case.variation.id not in self._slow:  # More such runs would say nothing new.
            run = self._run(case, case.change())
            result = self._results[case] = self._judged(case, run)
            if result.status is Status.FAILED:
                self._unconfirmed[case] = run
                self._is_stopped |= self._stops_the_audit(result)
        advance()
        return True

    def _run(self, case: Case, change: Change, *, patient: bool = False) -> Run:
        limits = self._options.limits(case.variation, self._plain_runs, patient=patient)
        run = self._agent.run(change, limits)
        if run.ending.overrun and run.ending.seconds > limits.silence:
            self._slow.add(case.variation.id)
        return run

    def _control(self, case: Case) -> Run:
        change = case.change(control=True)
        if change not in self._controls:
            self._controls[change] = self._run(case, change)
        return self._controls[change]

    def _stops_the_audit(self, result: Result) -> bool:
        is_new = result.status is Status.FAILED and not result.is_among(self._options.known)
        return is_new and self._options.fail_fast

    def _confirm(self) -> None:
        """Repeat a failure of each cause with nothing else running."""
        failures, self._unconfirmed = self._unconfirmed, {}
        if failures and not self._agent.is_test:
            # What looked repeatable may have moved since, like a tool that tells the time.
            self._learn_from([self._run_plain()])
        confirmed = set[str]()
        for case in filter(failures.__contains__, self._results):
            once = self._results[case] = self._judged(case, failures[case])
            if once.status is not Status.FAILED or once.fix in confirmed:
                continue
            again = self._judged(case, self._run(case, case.change(), patient=True))
            if again.status is Status.FAILED:
                confirmed.add(again.fix)
            elif case.variation.id not in self._slow:
                did = f"{once.agent_did} That did not happen again when the run was repeated."
                again = replace(once, status=Status.WARNING, agent_did=did)
            self._results[case] = again

    # Results

    def _judged(self, case: Case, run: Run) -> Result:
        result = Result(case.id, case.variation.id, Status.NOT_RUN, case.where)
        if not run.was_changed:
            return result
        control = partial(self._control, case)
        finding = self._judge.judge(case.variation, run, case.point.conversation, control)
        return self._with_finding(replace(result, status=Status.PASSED), run, finding)

    def _with_finding(self, result: Result, run: Run, finding: Finding | None) -> Result:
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

    def _in_parallel(self, jobs: Iterable[Callable[[], T]]) -> Iterator[T]:
        if self._jobs == 1:  # A test has to run in the main thread.
            yield from (job() for job in jobs)
            return
        with ThreadPoolExecutor(self._jobs) as pool:
            yield from pool.map(lambda job: job(), jobs)


def _works(run: Run) -> bool:
    return bool(run.requests) and not (run.ending.status or run.ending.overrun)
