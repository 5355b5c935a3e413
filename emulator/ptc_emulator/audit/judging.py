"""Whether a run went wrong, told from outside by comparing it with plain runs.

A false alarm is worse than a miss. So only what the plain runs agree on is compared, and what
can't be seen from outside is a warning at most.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import contains

from ptc_emulator.audit.catalog import VARIATIONS, Duty, Variation
from ptc_emulator.audit.output import OutputReader, is_subsequence, shows, shows_in_pieces
from ptc_emulator.audit.runs import Ending, Run
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.journal.records import Problem
from ptc_emulator.variations.markers import marker_of

_END_THE_LOOP = "Put a limit on retries and on waiting, and end the turn on any other stop reason."
_GIVE_INPUTS = "To choose the inputs of made-up calls, give the tool `input_examples`."
_FIX_THE_PLAIN_RUN = "Read its output. If it needs particular words from Claude, pass --scripts."
_ACCIDENT = re.compile(r"(Attribute|Index|Key|Reference|Type|UnboundLocal)Error:")
_SAMPLE = re.compile(r"example-\d+")
_NAMES_AN_ERROR = re.compile(r"[\w.]*(Error|Exception)\b[^:]{0,40}:")


@dataclass(frozen=True)
class Finding:
    agent_did: str
    fix: str
    fails: bool = True


def judge_plain(run: Run) -> Finding | None:
    if overrun := run.ending.overrun:
        return Finding(overrun.account, f"{_END_THE_LOOP} If it is only slow, raise --timeout.")
    return next(chain(_refusals(run, set()), _plain_findings(run)), None)


def _plain_findings(run: Run) -> Iterator[Finding]:
    for error in run.entries("error"):
        if error["message"].startswith("ptc-emulator:") and (run.ending.status or run.problems):
            did = f"It got {error['status']}: {error['message']}"
            yield Finding(did, "Mend what that message names. The agent may be sound.")
    if run.ending.status:
        yield _plain_exit(run)
    for problem in run.problems:
        fix = problem.message.partition(". ")[2]
        yield Finding(_in_brief(problem, run.ending), fix or _FIX_THE_PLAIN_RUN)
    for did in _mispaired(run):
        yield Finding(did, VARIATIONS["calls-reordered"].fix)
    for remark in _remarks_shown_as_answers(run):
        did = f"It printed {excerpt(remark)}, which came before a call, in place of the answer."
        yield Finding(did, VARIATIONS["text-before-answer"].fix)


def _plain_exit(run: Run) -> Finding:
    answered = {result["id"] for result in run.entries("result")}
    for call in run.entries("call"):
        if call["runs_on"] == "client" and call["id"] not in answered:
            did = f"Called with {call['name']}({excerpt(call['input'])}), it never answered."
            fix = f"{VARIATIONS['bad-input'].fix} {_GIVE_INPUTS}"
            return Finding(f"{did} {_exit(run.ending)}", fix)
    return Finding(_exit(run.ending), _FIX_THE_PLAIN_RUN)


def _remarks_shown_as_answers(run: Run) -> list[str]:
    marked = [(each, marker) for each in run.passes if (marker := marker_of(each.text))]
    shown = [each for each, marker in marked if marker in run.ending.output]
    remarks = [each for each, _ in marked if not each.is_answer]
    # An agent may show every remark as progress, and put the answer somewhere else.
    is_progress = shown == remarks and run.requests > len(run.answers)
    if is_progress or not run.answers or any(each.is_answer for each in shown):
        return []
    return [each.text for each in shown] if marker_of(run.answers[-1].text) else []


class Judge:
    def __init__(self, plain_runs: list[Run], *, is_test: bool) -> None:
        self._plain_runs = plain_runs
        self._plain = plain_runs[0]
        self._is_test = is_test
        self._usual = {_identity(each) for run in plain_runs for each in run.problems}

    @cached_property
    def _reader(self) -> OutputReader:
        return OutputReader([run.ending.output for run in self._plain_runs])

    def judge(
        self, variation: Variation, run: Run, conversation: int, control: Callable[[], Run]
    ) -> Finding | None:
        """`control` makes the run in which the same text ends normally."""
        finding = next(_refusals(run, self._usual), None)
        if finding is None and run.ending.overrun:
            finding = Finding(run.ending.overrun.account, variation.fix)
        if finding is None and variation.duty in (Duty.SAME, Duty.RETRY):
            finding = self._another_outcome(variation, run)
        elif finding is None and not self._is_test:
            finding = _crash(variation, run) or self._unnoticed(
                variation, run, conversation, control
            )
        return replace(finding, fails=False) if finding and variation.only_warns else finding

    # The outcome must stay the same

    def _another_outcome(self, variation: Variation, run: Run) -> Finding | None:
        difference = next(self._differences(variation, run), None)
        # Even an unsteady tool's results show it when they are sent for the wrong calls.
        if not self._is_test and not any(chain(*map(_mispaired, self._plain_runs))):
            for did in _mispaired(run):
                return Finding(did, VARIATIONS["calls-reordered"].fix)
        if difference is None:
            return None
        if variation.duty is Duty.RETRY and self._gave_up_loudly(run):
            return Finding(f"It gave up. {difference}", variation.fix, fails=False)
        return Finding(difference, variation.fix)

    def _differences(self, variation: Variation, run: Run) -> Iterator[str]:
        if run.ending.status and self._is_test:
            yield f"The test failed: {_last_line(run.ending.stderr)}"
        elif run.ending.status:
            yield _exit(run.ending)
        for problem in run.problems:
            if _identity(problem) not in self._usual:
                yield _in_brief(problem, run.ending)
        if not self._is_test:
            yield from self._other_results(run)
            yield from self._lost_answers(variation, run)

    def _other_results(self, run: Run) -> Iterator[str]:
        usual: dict[tuple[str, str], set[str]] = {}
        for call, results in chain(*(each.results.items() for each in self._plain_runs)):
            usual.setdefault(call, set()).update(results)
        unsteady = {name for (name, _), results in usual.items() if len(results) > 1}
        for (name, arguments), results in run.results.items():
            expected = usual.get((name, arguments))
            if expected and name not in unsteady and results != expected:
                yield (
                    f"It answered {name}({arguments[:100]}) with {excerpt(min(results - expected))}"
                    f", and in the plain run with {excerpt(min(expected))}."
                )

    def _lost_answers(self, variation: Variation, run: Run) -> Iterator[str]:
        if len(run.answers) < min(len(each.answers) for each in self._plain_runs):
            yield "It ended as if all were well, before Claude had answered."
        # Each is how an answer may show now, given how it did in the plain runs.
        tests = (
            [(shows_in_pieces, shows), (contains, contains)]
            if variation.splits_text
            else [(shows, shows)]
        )
        for now, then in tests:
            if _shown(run, now) < min(_shown(each, then) for each in self._plain_runs):
                yield f"The answer is missing from its output, which {_tail(run.ending)}."
        usual = max(_shown(each, shows_in_pieces) for each in self._plain_runs)
        if variation.joins_text and _shown(run, shows) > usual:
            yield f"Only now is its answer whole. The plain run's {_tail(self._plain.ending)}."

    def _gave_up_loudly(self, run: Run) -> bool:
        if self._is_test:
            return bool(run.ending.status) and not run.ending.asserted
        gave_up = len(run.answers) < len(self._plain.answers)
        return bool(run.ending.status) or (gave_up and not self._says_nothing(run))

    # The agent must notice

    def _unnoticed(
        self, variation: Variation, run: Run, conversation: int, control: Callable[[], Run]
    ) -> Finding | None:
        if run.ending.status:
            return None
        if variation.control:
            if self._behaviour(run) != self._behaviour(control()):
                return None
            did = "It did just what it does when that text is a whole answer"
        elif self._went_on(variation, run) or not self._says_nothing(run):
            return None
        else:
            did = "It exited with 0 and said nothing of it"
        answers = [each for each in self._plain.answers if each.conversation == conversation]
        if answers and shows_in_pieces(self._plain.ending.output, answers[-1].text):
            return Finding(f"{did}. Its output {_tail(run.ending)}.", variation.fix)
        unseen = "It doesn't print this answer, so it may have noticed where we can't see"
        return Finding(f"{did}. {unseen}.", variation.fix, fails=False)

    def _went_on(self, variation: Variation, run: Run) -> bool:
        if variation.duty is Duty.SURVIVE:  # The request that follows is no sign of anything.
            return len(run.answers) >= len(self._plain.answers)
        return run.went_on

    def _behaviour(self, run: Run) -> object:
        ending, tokens = run.ending, self._reader.tokens
        return ending.status, run.requests, tokens(ending.stdout), tokens(ending.stderr)

    def _says_nothing(self, run: Run) -> bool:
        """Whether its own words are all those of a success, down to how one ends."""
        texts = [each.text for each in chain(run.passes, self._plain.passes)]

        def own_words(output: str) -> list[list[str]]:
            return self._reader.own_words(output, texts)

        now, usually = run.ending, self._plain.ending
        said, usual = own_words(now.stdout), own_words(usually.stdout)
        return (
            is_subsequence(chain(*said), chain(*usual))
            and is_subsequence(usual[-1], chain(*said))
            and is_subsequence(chain(*own_words(now.stderr)), chain(*own_words(usually.stderr)))
        )


def _refusals(run: Run, usual: set[tuple[str, str | None]]) -> Iterator[Finding]:
    refused = {
        problem.rule
        for problem in run.problems
        if problem.kind == "refused_request" and _identity(problem) not in usual
    }
    for error in run.entries("error"):
        if error["rule"] and error["rule"] in refused:
            did = f"Its request was refused with {error['status']} [{error['rule']}]"
            yield Finding(f"{did}: {error['message'][:300]}", error["hint"])


def _crash(variation: Variation, run: Run) -> Finding | None:
    """An accident is noticed, but it is hardly what the agent's author wants."""
    if run.ending.status and _ACCIDENT.match(_last_line(run.ending.stderr)):
        return Finding(_exit(run.ending), variation.fix, fails=False)
    return None


def _mispaired(run: Run) -> Iterator[str]:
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


def _in_brief(problem: Problem, ending: Ending) -> str:
    if problem.kind == "unresumed_pause":
        return f"It never resumed the turn, and exited with 0. Its output {_tail(ending)}."
    return problem.message.partition(". ")[0].removesuffix(".") + "."


def _identity(problem: Problem) -> tuple[str, str | None]:
    return problem.kind, problem.rule


def _shown(run: Run, test: Callable[[str, str], bool]) -> int:
    return sum(test(run.ending.output, each.text) for each in run.answers)


def _exit(ending: Ending) -> str:
    last_words = _last_line(ending.stderr) or _last_line(ending.stdout)
    return f"It exited with {ending.status}" + (f": {last_words}" if last_words else ".")


def _last_line(output: str) -> str:
    """The line that names an error, if one does: Node.js prints the stack after it."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if _NAMES_AN_ERROR.match(line)]
    return (errors or lines or [""])[-1][:300]


def _tail(ending: Ending) -> str:
    text = ending.stdout.strip() or ending.stderr.strip()
    return f"ends with {excerpt(text.splitlines()[-1][-100:])}" if text else "is empty"
