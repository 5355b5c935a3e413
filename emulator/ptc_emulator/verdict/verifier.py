"""The observer that finds a workspace's problems. It keeps its own state, as journals forget."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ptc_emulator.journal import events
from ptc_emulator.journal.records import Problem
from ptc_emulator.lru import LruMap, Quota
from ptc_emulator.scripts.format import Script
from ptc_emulator.variations.faults import VARIATIONS, Fault
from ptc_emulator.verdict.drift import output_drift
from ptc_emulator.verdict.events import (
    FailureRead,
    HistoryRead,
    InputWritten,
    ReplyDelivered,
    StepStarted,
)
from ptc_emulator.verdict.inputs import input_mismatch
from ptc_emulator.verdict.steps import ReachedSteps, code_failure, goes_on_after, is_typo
from ptc_emulator.verdict.turns import OpenTurns
from ptc_emulator.wire.blocks import SERVER_CALL_TYPES, calling_code
from ptc_emulator.wire.client_tools import ANSWER_TOOLS
from ptc_emulator.wire.server_tools import BASH, PYTHON

MAX_PROBLEMS = 1000
_MAX_CONVERSATIONS = 4096


@dataclass(slots=True)
class _Progress:
    """Where a conversation stands."""

    script: Script | None = None
    step: int = 0
    lost_state: bool = False  # The test has taken away something that later code may need.
    executed: set[int] = field(default_factory=set)  # Which of the step's executions have ended.
    failures: list[Problem] = field(default_factory=list)  # Of the latest step that ran code.


class Verifier:
    def __init__(self, quota: Quota) -> None:
        self.requests = 0
        self._found: dict[Hashable, Problem] = {}
        self._turns = OpenTurns()
        self._steps = ReachedSteps()
        self._progress = LruMap[str | None, _Progress](quota)
        # Conversations that a fault or a refusal has stopped. What they leave undone follows
        # from that, and is no problem of its own. None stands for a request outside of any.
        self._stopped = LruMap[str | None, _Progress](_MAX_CONVERSATIONS)
        # Errors that are a problem only if their conversation never gets another reply.
        self._passing = LruMap[str | None, Problem](MAX_PROBLEMS)
        self._failed_path: str | None = None  # Of the latest error outside a conversation.
        self._missed_the_model = False  # A request has ended for good before any script saw it.
        self._waiting_batches: set[str] = set()

    def observe(self, _: str, event: events.Event) -> None:
        if handler := self._HANDLERS.get(type(event)):
            handler(self, event)

    def problems(
        self, posted: Iterable[Script], unfired: Iterable[tuple[Fault, str]]
    ) -> list[Problem]:
        """What is wrong so far, given the posted scripts and the faults that never fired."""
        excused = {each.script.name if each.script else None for each in self._stopped.values()}
        excused |= {None} if self._missed_the_model else set()
        return [
            *self._found.values(),
            *self._passing.values(),
            *self._turns.problems(self._stopped),
            *self._steps.problems(posted, excused, self._why_unused()),
            *(_not_fired(*each) for each in unfired),
        ][:MAX_PROBLEMS]

    def close(self) -> None:
        self._progress.clear()

    def _why_unused(self) -> str:
        if self._waiting_batches:
            return f"Batch {min(self._waiting_batches)} has not ended: poll it, or move the clock."
        if any(problem.kind == "script_miss" for problem in self._found.values()):
            return "See the `script_miss`."
        return "Check its `match`, and that the agent uses the emulator's URL and the same API key."

    def _note_arrival(self, event: events.RequestArrived) -> None:
        self.requests += 1
        if event.path == self._failed_path:  # The agent has not given up.
            self._stopped.pop(None, None)

    def _check_history(self, event: HistoryRead) -> None:
        self._stopped.pop(event.conversation, None)
        self._stopped.pop(None, None)
        self._turns.followed_up(event.request)

    def _note_step(self, event: StepStarted) -> None:
        progress = self._of(event)
        progress.script, progress.step, progress.executed = event.script, event.step, set()

    def _note_pass(self, event: events.PassWritten) -> None:
        progress = self._of(event)
        if progress.script:
            self._steps.add(progress.script, progress.step, event.conversation)

    def _note_delivery(self, reply: ReplyDelivered) -> None:
        self._passing.pop(reply.conversation, None)
        self._passing.pop(None, None)
        needs_answer = reply.stop_reason == "tool_use" and self._needs_answer(reply)
        self._report(*self._turns.delivered(reply, needs_answer=needs_answer))

    def _check_input(self, event: InputWritten) -> None:
        progress = self._of(event)
        if not (script := progress.script):
            return  # What a live model gets wrong is not the test's mistake.
        if problem := input_mismatch(event, script.step_name(progress.step)):
            # Once for each tool and step, though a loop may make thousands of such calls.
            self._report(problem, key=(script.identity, progress.step, event.tool.name))

    def _check_result(self, event: events.ToolAnswered) -> None:
        if event.is_error and event.name in (PYTHON, BASH):
            self._check_execution(_as_failed_execution(event))

    def _excuse_failures(self, event: FailureRead) -> None:
        for failure in self._of(event).failures:
            self._found.pop(failure, None)

    def _check_execution(self, run: events.ExecutionFinished) -> None:
        progress = self._of(run)
        if not (script := progress.script):
            return
        if progress.lost_state and not is_typo(run, script.steps[: progress.step]):
            return
        if not progress.executed:
            progress.failures = []
        step = script.steps[progress.step]
        # By its source, which `vars` may precede: one that a fault struck is never heard of.
        fitting = (n for n, source in enumerate(step.executions) if run.code.endswith(source))
        index = next((n for n in fitting if n not in progress.executed), -1)
        progress.executed.add(index)
        if step.expect and index >= 0:
            if drift := output_drift(run, script, progress.step, index):
                self._report(drift)
            if step.expect[index].return_code == run.return_code:
                return
        if failure := code_failure(run, script, progress.step):
            progress.failures.append(failure)
            self._report(failure)

    def _note_disturbance(self, event: events.Event) -> None:
        """Remember what the test did to a conversation, which excuses what follows from it."""
        match event:
            case events.FaultFired():
                variation = VARIATIONS[event.type]
                self._of(event).lost_state |= variation.loses_state
                if not variation.must_recover:
                    self._stop(event)
            case events.ClientLeft(during_fault=True):
                self._stop(event)
            case events.ContainerChanged(on_purpose=True):
                self._of(event).lost_state = True
            case events.BatchChanged(change="created"):
                self._waiting_batches.add(event.id)
            case events.BatchChanged(change="ended"):
                self._waiting_batches.discard(event.id)
                self._missed_the_model |= "expired" in event.detail or "canceled" in event.detail

    def _note_error(self, error: events.ErrorSent) -> None:
        if error.cause == "script":
            self._report(Problem("script_miss", error.message, error.conversation))
            return
        self._stop(error)
        if error.conversation is None:
            self._failed_path = error.path
            self._missed_the_model |= error.cause == "request"
        if error.cause == "test":
            return
        message = f"{error.path} answered {error.status}: {error.message[:1000]}"
        if error.rule:
            message += f" [{error.rule}] Fix: {error.hint}"
        problem = Problem("refused_request", message, error.conversation, rule=error.rule)
        if error.cause == "passing":
            self._passing.keep(error.conversation, problem)
        else:
            self._report(problem)

    def _needs_answer(self, reply: ReplyDelivered) -> bool:
        """False for a call that is itself the outcome, as in structured output through a tool."""
        if any(map(calling_code, reply.content)):
            return True
        progress = self._of(reply)
        is_forced = reply.request.forces_tool
        if progress.script is None or progress.script.is_function:
            names = (block["name"] for block in reply.content if block["type"] == "tool_use")
            return not (is_forced or all(map(ANSWER_TOOLS.fullmatch, names)))
        answered = {block.get("tool_use_id") for block in reply.content}
        return goes_on_after(progress.script, progress.step, is_forced=is_forced) or any(
            block["type"] in SERVER_CALL_TYPES and block["id"] not in answered
            for block in reply.content
        )

    def _of(self, event: events.Event) -> _Progress:
        progress = self._progress.get(event.conversation) or _Progress()
        self._progress.keep(event.conversation, progress)
        return progress

    def _stop(self, event: events.Event) -> None:
        self._stopped.keep(event.conversation, self._of(event))

    def _report(self, *problems: Problem, key: Hashable = None) -> None:
        for problem in problems[: MAX_PROBLEMS - len(self._found)]:
            self._found.setdefault(key or problem, problem)

    _HANDLERS: ClassVar[dict[type[events.Event], Callable[["Verifier", Any], None]]] = {
        events.RequestArrived: _note_arrival,
        HistoryRead: _check_history,
        StepStarted: _note_step,
        events.PassWritten: _note_pass,
        InputWritten: _check_input,
        events.ToolAnswered: _check_result,
        events.ExecutionFinished: _check_execution,
        FailureRead: _excuse_failures,
        ReplyDelivered: _note_delivery,
        events.ErrorSent: _note_error,
        events.FaultFired: _note_disturbance,
        events.ClientLeft: _note_disturbance,
        events.ContainerChanged: _note_disturbance,
        events.BatchChanged: _note_disturbance,
    }


def _as_failed_execution(error: events.ToolAnswered) -> events.ExecutionFinished:
    """Code that ran out of time, or lost its sandbox, as templates see it."""
    return events.ExecutionFinished(
        error.conversation,
        id=error.id,
        tool=error.name,
        code="",
        stdout="",
        stderr=error.content,
        return_code=1,
        files=[],
        stray_files=[],
        in_new_container=False,
    )


def _not_fired(fault: Fault, origin: str) -> Problem:
    message = (
        f"A `{fault.type}` fault {origin}, and never fired, so nothing tested it. It needs "
        f"{fault.variation.chance}."
    )
    return Problem("fault_not_fired", message)
