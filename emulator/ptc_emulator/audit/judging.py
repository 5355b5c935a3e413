"""Whether a run went wrong, told from outside by comparing it with plain runs.

A false alarm is worse than a miss. So only what the plain runs agree on is compared, and what
can't be seen from outside is a warning at most.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from operator import contains

from ptc_emulator.audit.findings import (
    Finding,
    how_it_ends,
    how_it_exited,
    identity,
    in_brief,
    last_line,
    mispaired,
    refusals,
)
from ptc_emulator.audit.output import OutputReader, is_subsequence, shows, shows_in_pieces
from ptc_emulator.audit.runs import Run
from ptc_emulator.journal.lines import excerpt
from ptc_emulator.variations.table import AUDITED, Duty, Variation

_ACCIDENT = re.compile(r"(Attribute|Index|Key|Reference|Type|UnboundLocal)Error:")


class Judge:
    def __init__(self, plain_runs: list[Run], *, is_test: bool) -> None:
        self._plain_runs = plain_runs
        self._plain = plain_runs[0]
        self._is_test = is_test
        self._usual = {identity(each) for run in plain_runs for each in run.problems}

    @cached_property
    def _reader(self) -> OutputReader:
        return OutputReader([run.ending.output for run in self._plain_runs])

    def judge(
        self, variation: Variation, run: Run, conversation: int, control: Callable[[], Run]
    ) -> Finding | None:
        """`control` makes the run in which the same text ends normally."""
        finding = next(refusals(run, self._usual), None)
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
        if not self._is_test and not any(chain(*map(mispaired, self._plain_runs))):
            for did in mispaired(run):
                return Finding(did, AUDITED["calls-reordered"].fix)
        if difference is None:
            return None
        if variation.duty is Duty.RETRY and self._gave_up_loudly(run):
            return Finding(f"It gave up. {difference}", variation.fix, fails=False)
        return Finding(difference, variation.fix)

    def _differences(self, variation: Variation, run: Run) -> Iterator[str]:
        if run.ending.status and self._is_test:
            yield f"The test failed: {last_line(run.ending.stderr)}"
        elif run.ending.status:
            yield how_it_exited(run.ending)
        for problem in run.problems:
            if identity(problem) not in self._usual:
                yield in_brief(problem, run.ending)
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
                yield f"The answer is missing from its output, which {how_it_ends(run.ending)}."
        usual = max(_shown(each, shows_in_pieces) for each in self._plain_runs)
        if variation.joins_text and _shown(run, shows) > usual:
            yield f"Only now is its answer whole. It usually {how_it_ends(self._plain.ending)}."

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
        if variation.has_control:
            # An agent that checks the text itself does the same in the control run.
            if (run.went_on and self._finished(run)) or self._has_new_words(run):
                return None
            if run.asked_again or self._behaviour(run) != self._behaviour(control()):
                return None
            did = "It did just what it does when that text is a whole answer"
        elif self._went_on(variation, run) or not self._says_nothing(run):
            return None
        else:
            did = "It exited with 0 and said nothing of it"
        answers = [each for each in self._plain.answers if each.conversation == conversation]
        if answers and shows_in_pieces(self._plain.ending.output, answers[-1].text):
            return Finding(f"{did}. Its output {how_it_ends(run.ending)}.", variation.fix)
        unseen = "It doesn't print this answer, so it may have noticed where we can't see"
        return Finding(f"{did}. {unseen}.", variation.fix, fails=False)

    def _went_on(self, variation: Variation, run: Run) -> bool:
        if variation.duty is Duty.SURVIVE:  # The request that follows is no sign of anything.
            return self._finished(run)
        return run.went_on

    def _finished(self, run: Run) -> bool:
        return run.finished_turns >= self._plain.finished_turns

    def _has_new_words(self, run: Run) -> bool:
        said, usual = (
            set(chain(*self._own_words(each.ending.output, run))) for each in (run, self._plain)
        )
        return any(word.isalpha() for word in said - usual)

    def _own_words(self, output: str, run: Run) -> list[list[str]]:
        texts = [each.text for each in chain(run.passes, self._plain.passes)]
        return self._reader.own_words(output, texts)

    def _behaviour(self, run: Run) -> object:
        ending, tokens = run.ending, self._reader.tokens
        return ending.status, run.requests, tokens(ending.stdout), tokens(ending.stderr)

    def _says_nothing(self, run: Run) -> bool:
        """Whether its own words are all those of a success, down to how one ends."""
        own_words = partial(self._own_words, run=run)
        now, usually = run.ending, self._plain.ending
        said, usual = own_words(now.stdout), own_words(usually.stdout)
        return (
            is_subsequence(chain(*said), chain(*usual))
            and is_subsequence(usual[-1], chain(*said))
            and is_subsequence(chain(*own_words(now.stderr)), chain(*own_words(usually.stderr)))
        )


def _crash(variation: Variation, run: Run) -> Finding | None:
    """An accident is noticed, but it is hardly what the agent's author wants."""
    if run.ending.status and _ACCIDENT.match(last_line(run.ending.stderr)):
        return Finding(how_it_exited(run.ending), variation.fix, fails=False)
    return None


def _shown(run: Run, test: Callable[[str, str], bool]) -> int:
    return sum(test(run.ending.output, each.text) for each in run.answers)
