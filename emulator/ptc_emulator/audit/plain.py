"""Whether the plain run went wrong. There is no other run to compare it with."""

from collections.abc import Iterator
from itertools import chain

from ptc_emulator.audit.findings import Finding, how_it_exited, in_brief, mispaired, refusals
from ptc_emulator.audit.runs import Run
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.variations.markers import marker_of
from ptc_emulator.variations.table import AUDITED

_END_THE_LOOP = "Put a limit on retries and on waiting, and end the turn on any other stop reason."
_GIVE_INPUTS = "To choose the inputs of made-up calls, give the tool `input_examples`."
_READ_MESSAGE_START = "When streaming, a call may arrive whole in `message_start`."
_FIX_THE_PLAIN_RUN = "Read its output. If it needs particular words from Claude, pass --scripts."


def judge_plain(run: Run) -> Finding | None:
    if overrun := run.ending.overrun:
        return Finding(overrun.account, f"{_END_THE_LOOP} If it is only slow, raise --timeout.")
    return next(chain(refusals(run, set()), _plain_findings(run)), None)


def _plain_findings(run: Run) -> Iterator[Finding]:
    for error in run.entries("error"):
        if error["message"].startswith("ptc-emulator:") and (run.ending.status or run.problems):
            did = f"It got {error['status']}: {error['message']}"
            yield Finding(did, "Mend what that message names. The agent may be sound.")
    if run.ending.status:
        yield _plain_exit(run)
    for problem in run.problems:
        fix = problem.message.partition(". ")[2]
        yield Finding(in_brief(problem, run.ending), fix or _FIX_THE_PLAIN_RUN)
    for did in mispaired(run):
        yield Finding(did, AUDITED["calls-reordered"].fix)
    for remark in _remarks_shown_as_answers(run):
        did = f"It printed {excerpt(remark)}, which came before a call, in place of the answer."
        yield Finding(did, AUDITED["text-before-answer"].fix)


def _plain_exit(run: Run) -> Finding:
    answered = {result["id"] for result in run.entries("result")}
    for call in run.entries("call"):
        if call["runs_on"] == "client" and call["id"] not in answered:
            did = f"Called with {call['name']}({excerpt(call['input'])}), it never answered."
            fix = f"{AUDITED['bad-input'].fix} {_GIVE_INPUTS} {_READ_MESSAGE_START}"
            return Finding(f"{did} {how_it_exited(run.ending)}", fix)
    return Finding(how_it_exited(run.ending), _FIX_THE_PLAIN_RUN)


def _remarks_shown_as_answers(run: Run) -> list[str]:
    marked = [(each, marker) for each in run.passes if (marker := marker_of(each.text))]
    shown = [each for each, marker in marked if marker in run.ending.output]
    remarks = [each for each, _ in marked if not each.is_answer]
    # An agent may show every remark as progress, and put the answer somewhere else.
    is_progress = shown == remarks and run.requests > len(run.answers)
    if is_progress or not run.answers or any(each.is_answer for each in shown):
        return []
    return [each.text for each in shown] if marker_of(run.answers[-1].text) else []
